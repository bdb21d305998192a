"""Swissmetro's mixed logit by person, with a normal weight of time, by xlogit with 2,000 Halton draws."""

import json
import sys
import time

import pandas
from xlogit import MixedLogit

table = pandas.read_csv(sys.argv[1])
table = table.assign(train=table["action"] == "train", car=table["action"] == "car").astype({"train": int, "car": int})
names, choices = ["train", "car", "time", "cost"], table["episode"] * 100 + table["step"]
layout = {"alts": table["action"], "ids": choices, "panels": table["episode"], "avail": table["available"]}
model, started = MixedLogit(), time.perf_counter()
model.fit(
    table[names],
    table["chosen"],
    names,
    **layout,
    randvars={"time": "n"},
    n_draws=2000,
    optim_method="L-BFGS-B",
    verbose=0,
)
found = {"log_likelihood": float(model.loglikelihood), "estimates": model.coeff_.round(3).tolist()}
print(json.dumps({"seconds": time.perf_counter() - started, **found}))
