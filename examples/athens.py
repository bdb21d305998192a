"""Does distance cost Athens' drivers more at some times? python examples/athens.py FOLDER

The folder has links.csv, nodes.csv and trips.csv, whose `time_step` says when each trip was made.
"""

import sys
from pathlib import Path

import ulterior

folder = Path(sys.argv[1])
network = ulterior.Network.from_tables(folder / "links.csv", nodes=folder / "nodes.csv")
terms = "km, link_constant, left_turn, right_turn"

plain = ulterior.fit(folder / "trips.csv", network, use=terms)
timed = ulterior.fit(folder / "trips.csv", network, use=f"{terms}, later=time_step*km")

print(timed)
print(ulterior.compare({"plain": plain, "by time": timed}))
print("The cost of a kilometre at time step 10:", timed.interval("km + 10 * later"))
