"""Messages name options as Python does. Here they are respelled as flags."""

import re

_FLAGS = {"bins": "bin", "columns": "column", "client": "scheduler", "scaling": "no-scaling"}
_OPTIONS = (
    "transitions features discount horizon clock bins next available terminal reach links turns nodes coordinates "
    "env steps preset inputs checkpoint reward use attributes categories fix ridge history per penalty "
    "kinds method learning_rate divergence slack_cost multiplier rivals start scaling tolerance max_iterations "
    "bootstrap folds seed client columns encoding set close change demand by demos group units given "
    "mode drop_invalid link_size_from nest congestion using by_turn continuous random membership intentions switching "
    "posterior preferences evidence"
)
_MENTION = re.compile(rf"`({_OPTIONS.replace(' ', '|')})(?:=([^`]+))?`")


def _flag(mention: re.Match[str]) -> str:
    name, value = mention.groups()
    flag = "--" + _FLAGS.get(name, name.replace("_", "-"))
    if value is None:
        return flag
    # {'episode': NAME} is episode=NAME.
    return f"{flag} " + value.strip("{}").replace("'", "").replace(": ", "=", 1)


def as_flags(message: str) -> str:
    return _MENTION.sub(_flag, message)
