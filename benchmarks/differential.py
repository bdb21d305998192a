"""A long run of the differential test: python benchmarks/differential.py [SEEDS [FIRST SEED [FAMILIES]]].

Each family of studies is drawn once for each seed, and `extremes` twenty times. FAMILIES is a regular expression.
"""

import re
import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from differential.families import FAMILIES, check, new_draw


def outcome(family, seed):
    draw = new_draw(family, seed)
    try:
        return check(family, draw)
    except Exception as error:
        message = " ".join(str(error).split())[:400]
        print(f"{family}, seed {seed}: {type(error).__name__}: {message}\n    {sorted(draw.tags)}", flush=True)
        return "wrong" if isinstance(error, AssertionError) else "aborted"


def main(seeds=40, first=10_000, pattern=""):
    warnings.simplefilter("error", RuntimeWarning)
    total = Counter()
    for family in filter(re.compile(pattern).search, FAMILIES):
        count = int(seeds) * (20 if family == "extremes" else 1)
        outcomes = Counter(outcome(family, int(first) + draw) for draw in range(count))
        print(family, dict(outcomes), flush=True)
        total += outcomes
    print(dict(total))
    return bool(total["wrong"] or total["aborted"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
