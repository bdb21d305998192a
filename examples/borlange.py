"""Route choice in Borlänge (Fosgerau, Frejinger and Karlström, 2013): convert the published files, and fit.

    python examples/borlange.py FOLDER

FOLDER holds the input files of github.com/maitien86/RecursiveLogit.Classical.V2.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import ulterior

REAL_LINKS = 7288  # Later numbers stand for destinations.


def matrix(name, *columns):
    """The files are sparse matrices, one entry a line."""
    table = pl.DataFrame(np.loadtxt(Path(sys.argv[1]) / name), columns, orient="row")
    return table.with_columns(pl.col(*columns[:2]).cast(int))


ends = ["from_link", "to_link"]
angle, real = pl.col("angle").fill_null(0), pl.col("to_link") <= REAL_LINKS
turns = (
    matrix("linkIncidence.txt", *ends, "allowed")
    .filter(pl.col("allowed") > 0)
    .join(matrix("ATTRIBUTEestimatedtime.txt", *ends, "time"), ends, "left")
    .join(matrix("ATTRIBUTEturnangles.txt", *ends, "angle"), ends, "left")
    .select(
        *ends,
        pl.col("time").fill_null(0),
        left_turn=angle.is_between(-3.1, -np.pi / 6),
        u_turn=angle.abs() > 3.1,
        link_constant=real,
    )
)
# A trip's first entry repeats its destination.
trips = matrix("observationsForEstimBAI.txt", "trip", "step", "link").filter(pl.col("step") > 1, pl.col("link") > 0)
links = {"link": np.arange(1, turns["to_link"].max() + 1)}
model = ulterior.fit(trips, links=links, turns=turns, use="time,left_turn,link_constant,u_turn")
print(model)
print("\nTo five places:", *(f"{name} {weight:.5f}" for name, weight in model.weights.items()))
print("\nA left turn costs {:.3f} minutes (95% interval {:.3f} to {:.3f}).".format(*model.ratio("left_turn", "time")))
