"""Rust's (1987) bus engines: convert the published odometer file, and reproduce his Table IX.

    python examples/bus.py FOLDER

FOLDER holds a530875.asc (group 4), from github.com/OpenSourceEconomics/zurcher-data.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import ulterior

STATES, BIN = 90, 5000


def read_buses(path):
    """One row a bus and month: its mileage bin since the last new engine, and the bins it then moved."""
    rows = []
    for bus in np.array(Path(path).read_text().replace("\x1a", "").split(), int).reshape(-1, 128):
        odometer, replacements = bus[11:], np.array([0, *(miles for miles in bus[[5, 8]] if miles)])
        engine = np.searchsorted(replacements, odometer, "right") - 1
        state = np.maximum(np.ceil((odometer - replacements[engine]) / BIN).astype(int) - 1, 0)
        replaced = np.append(np.diff(engine) > 0, False)
        # Rust counts a new engine's first month as one bin.
        moved = np.where(replaced[:-1], state[1:] + 1, np.diff(state))
        rows.append(
            pl.DataFrame(
                {
                    "episode": bus[0],
                    "state": state[1:],
                    "action": np.where(replaced, "replace", "keep")[1:],
                    "moved": moved,
                }
            )
        )
    return pl.concat(rows)


def bus_tables(months, price=1.0):
    """Mileage grows by 0, 1 or 2 bins a month. A new engine starts from 0, and costs no maintenance."""
    growth = np.bincount(months["moved"]) / len(months)
    transitions = [
        (state, action, min(state * (action == "keep") + step, STATES - 1), share)
        for state in range(STATES)
        for action in ("keep", "replace")
        for step, share in enumerate(growth)
    ]
    features = [
        row for state in range(STATES) for row in ((state, "keep", 0.0, state / 1000), (state, "replace", price, 0.0))
    ]
    return {
        "transitions": pl.DataFrame(transitions, ["state", "action", "next_state", "probability"], orient="row"),
        "features": pl.DataFrame(features, ["state", "action", "replacement", "mileage"], orient="row"),
    }


months = read_buses(Path(sys.argv[1]) / "a530875.asc")
print("discount  cost         estimate  (outer-product error)")
for discount in (0, 0.9999):
    model = ulterior.fit(months, **bus_tables(months), discount=discount)
    for name, error in model.errors("outer_product").items():
        print(f"{discount:<9} {name:<12} {-model.weights[name]:8.3f}  ({error:.3f})")

print("\nprice  engines a bus and year  (95% interval of the change)")
for price in (0.5, 0.75, 1.25, 1.5):
    answer = ulterior.what_if(model, ulterior.World.from_tables(**bus_tables(months, price)))
    # At this discount, discounted visits times 1 − γ are the long-run rate a month.
    after, low, high = (
        12 * (1 - discount) * np.array(answer.actions.filter(action="replace")[["after", "low", "high"]].row(0))
    )
    print(f"{price:<6} {after:.4f}                  ({low:+.4f} to {high:+.4f})")
