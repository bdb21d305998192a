"""A multinomial logit by xlogit, with its standard errors, on a Parquet file in long format."""

import json
import sys
import time

import pandas
from xlogit import MultinomialLogit

table = pandas.read_parquet(sys.argv[1])
names = [name for name in table if name.startswith("x")]
model, started = MultinomialLogit(), time.perf_counter()
model.fit(table[names], table["chosen"], names, alts=table["action"], ids=table["episode"], verbose=0)
print(json.dumps({"seconds": time.perf_counter() - started, "log_likelihood": float(model.loglikelihood)}))
