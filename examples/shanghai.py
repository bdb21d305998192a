"""Close Shanghai's busiest street, and see where the taxis go.

    python examples/shanghai.py FOLDER [PICTURE]

FOLDER holds links.csv, nodes.csv and trips_train.csv: the data of Zhao and Liang (2023), from
github.com/liangchunyaobing/RCM-AIRL, as the tables of docs/networks.md.
"""

import sys
from pathlib import Path

import ulterior

folder = Path(sys.argv[1])
network = ulterior.Network.from_tables(folder / "links.csv", nodes=folder / "nodes.csv")
model = ulterior.fit(
    folder / "trips_train.csv", network, use="length,highway,left_turn,right_turn,u_turn,link_constant"
)

# Between nodes, so that a trip that began on the closed street can still be made.
ends = (
    network.nodes.gather(network.ends[0, model.record.starts.first]),
    network.nodes.gather(network.ends[1, model.record.starts.last]),
)
demand = dict(zip(("origin", "destination"), ends, strict=True))
busiest = model.routes("node").flows(demand).sort("flow")["link"][-1]
answer = ulterior.what_if(model, network.closing([busiest]), demand=demand, by="node")
print(f"Closing link {busiest}:\n{answer}")
print(
    f"The average trip loses as much as {answer.value_change.estimate / model.weights['length']:.0f} "
    "more metres would cost it."
)
if len(sys.argv) > 2:
    ulterior.figures.save(ulterior.figures.network_map(network, answer.table, "change"), sys.argv[2])
