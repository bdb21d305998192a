"""Each real data set under the models that suit it, and ten times as many episodes simulated from each fit."""

import sys
import warnings

from common import CACHE, command, data, report, timed

import ulterior

warnings.simplefilter("ignore", ulterior.FitWarning)
JOBS = ("white", "blue", "military")
CAREERS = {
    "columns": {"state": f"age,school,{','.join(JOBS)},enrolled"},
    "next": {"age": "age+1", "enrolled": "action=='school'"}
    | {own: f"{own}+(action=='{own}')" for own in ("school", *JOBS)},
    "available": "action!='school' or school<20",
    "terminal": "age==27",
    "discount": 0.95,
    "use": ",".join(["action", "(action=='white')*school", *(f"(action=='{job}')*{job}" for job in JOBS)]),
}


def files(folder, **names):
    return {option: data(folder) / (name if "." in name else f"{name}.csv") for option, name in names.items()}


def studies():
    """Each data set's plain options, and the changes to them."""
    bus = files("bus", demos="demos", transitions="transitions", features="features") | {"discount": 0.9999}
    yield "bus", bus, [{"transitions": None}, {"discount": "estimate"}, {"bootstrap": 200}, {"posterior": 1000}]
    mice = files("mice", demos="demos_train", transitions="transitions") | {"discount": 0.95}
    yield "mice", mice, [{"history": 1}, {"intentions": 3}]
    yield "careers", files("careers", demos="panel") | CAREERS, [{"kinds": 2}]
    swissmetro = files("swissmetro", demos="choices") | {"discount": 0, "use": "action,time,cost"}
    yield "swissmetro", swissmetro, [{"random": "time"}, {"kinds": 2}]
    deer = files("deer", demos="track", features="cells") | {"bins": {"x": 250, "y": 250}, "discount": 0}
    yield "deer", deer, [{"discount": 0.9}]
    following = files("following", demos="demos_train") | {"continuous": "gap,closing,speed", "bins": {"action": 1}}
    yield "following", following | {"discount": 0.9}, []
    use = "time,left_turn,link_constant,u_turn"
    borlange = files("borlange", demos="trips", links="links", turns="turns") | {"use": use}
    yield "borlange", borlange, [{"use": f"{use},link_size"}, {"nest": "time,out_degree"}, {"random": "time:lognormal"}]
    streets = {"demos": "trips", "links": "links", "nodes": "nodes"}
    shanghai = files("shanghai", **streets | {"demos": "trips_train"}) | {"use": "length,link_constant,u_turn"}
    yield "shanghai", shanghai, [{"reward": "tabular"}, {"method": "divergence-margin"}, {"folds": 5}]
    use = "km,link_constant,left_turn,right_turn"
    yield "athens", files("athens", **streets) | {"use": use}, [{"use": f"{use},time_step*km"}]
    yield "beijing", files("beijing", **streets) | {"use": "length,link_constant"}, []
    yield "geolife", files("geolife", demos="trips", links="links") | {"use": "km,link_constant"}, []
    wikispeedia = files("wikispeedia", demos="trips.parquet", links="links.parquet")
    yield "wikispeedia", wikispeedia | {"use": "log_in_degree,link_constant"}, []


def flags(options):
    yield options["demos"]
    for name, value in options.items():
        if isinstance(value, dict):
            flag = {"columns": "column", "bins": "bin"}.get(name, name)
            yield from (f"--{flag}={key}={item}" for key, item in value.items())
        elif name != "demos" and value is not None:
            yield f"--{name}={value}"


def seconds(function):
    """With the result; or a dash, if it is refused. A quick one is timed again, once its code is loaded."""
    try:
        first, result = timed(function, 1)
    except ulterior.InputError as refusal:
        print(refusal, file=sys.stderr)
        return "–", None
    return min(first, timed(function, 1)[0]) if first < 3 else first, result


def main(*names):
    report("data", "options", "fit", "by command", "score", "simulate ten times as many", "fit to those", "report")
    for name, plain, changes in studies():
        for change in [{}, *changes] if name in names or not names else []:
            options = plain | change
            fitting, model = seconds(lambda: ulterior.fit(**options))
            simulating, more = seconds(lambda: model.simulate(10 * int(model.record.episodes), seed=0))
            report(
                name,
                change,
                fitting,
                command("fit", *flags(options))[0] if model.trustworthy else "not converged",
                seconds(lambda: model.score(options["demos"]))[0],
                simulating,
                "–" if more is None else seconds(lambda: ulterior.fit(**options | {"demos": more}))[0],
                seconds(lambda: ulterior.report(model, CACHE / "study.html"))[0],
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
