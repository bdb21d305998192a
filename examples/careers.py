"""What would a tuition subsidy do to schooling? python examples/careers.py FOLDER [PICTURE]

The folder has panel.csv: the yearly choices of the young men in Keane and Wolpin (1997).
"""

import sys
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

import ulterior

jobs = ["white", "blue", "military"]
laws = {name: f"{name} + (action=='{name}')" for name in ["school", *jobs]}
model = ulterior.fit(
    Path(sys.argv[1]) / "panel.csv",
    columns={"state": ["age", "school", *jobs, "enrolled"]},
    next={"age": "age + 1", "enrolled": "action=='school'", **laws},
    available="action!='school' or school<20",
    terminal="age==27",
    discount=0.95,
    features={"action": ["home", "school", *jobs], "tuition": [0, 1, 0, 0, 0]},
    use=[
        *(f"in_{name}=action=='{name}'" for name in ["school", *jobs]),
        "white_schooling=(action=='white')*school",
        *(f"{job}_years=(action=='{job}')*{job}" for job in jobs),
        "college=tuition*(school>=12)",
        "going_back=action=='school' and not enrolled",
    ],
)
print(model)

# The panel has no money in it, so the subsidy is a share of all that a year of college costs.
answer = ulterior.what_if(model, set={"tuition": "0.75 * tuition"})
schooling = answer.by_step.filter(quantity="mean(school)").with_columns(age=pl.col("step") + 16)
print("With a quarter of the cost of college paid, years of school at 26:", schooling["before", "after"].row(-1))

figure = Figure(figsize=(5, 3.5), layout="constrained")
ax = figure.subplots()
ax.plot(schooling["age"], schooling["before"], label="as fitted")
ax.plot(schooling["age"], schooling["after"], label="with the subsidy")
band = (schooling["before"] + schooling[end] for end in ("low", "high"))
ax.fill_between(schooling["age"], *band, color="C1", alpha=0.3, linewidth=0)
ax.set(xlabel="age", ylabel="mean years of school")
ax.legend(frameon=False)
ulterior.figures.save(figure, sys.argv[2] if len(sys.argv) > 2 else "schooling.png")
