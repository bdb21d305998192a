"""A long run of the differential test: python benchmarks/differential.py [DRAWS [FIRST SEED]]."""

import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from differential import check


def main(draws=2000, first=10_000):
    outcomes = Counter()
    for seed in range(first, first + draws):
        try:
            outcomes[check(seed)] += 1
        except Exception as error:
            outcomes["wrong" if isinstance(error, AssertionError) else "aborted"] += 1
            print(f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
    print(dict(outcomes))
    return bool(outcomes["wrong"] or outcomes["aborted"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
