"""Does a red deer seek out forest? python examples/deer.py FOLDER [PICTURE]

The folder has track.csv, its fixes in metres, and cells.csv, the share of forest in each 250 m cell.
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import ulterior

folder = Path(sys.argv[1])
models = {
    f"discount {discount}": ulterior.fit(
        folder / "track.csv", features=folder / "cells.csv", bins={"x": 250, "y": 250}, discount=discount
    )
    for discount in (0, 0.9)
}
print(ulterior.table(models))
print(models["discount 0.9"].intervals().row(0))

figure = Figure(figsize=(10, 4), layout="constrained")
left, right = figure.subplots(1, 2)
ulterior.figures.reward_map(models["discount 0.9"], ax=left)
ulterior.figures.occupancy_map(models["discount 0.9"], ax=right)
ulterior.figures.save(figure, sys.argv[2] if len(sys.argv) > 2 else "deer.png")
