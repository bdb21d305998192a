"""The start of a fit in a tabular world: from its tables and options to a world, and demonstrations in it."""

from typing import cast

from ...choice.base import DISCOUNT
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import InputError
from ...options import Options
from ..base import Opened
from .coding import Coding
from .contest import KnownExpert
from .demos import index
from .estimation import Given, estimate
from .landscape import Landscape
from .laws import by_column
from .log import Log, read_log
from .places import of_moves_seen, within_reach
from .process import Process
from .rebuilding import featured, holding, with_rules
from .rules import must_end, take_rules
from .sources import from_table
from .tracks import read_track

ESTIMATE = "estimate"  # as a discount


def _is_policy(table: Table) -> bool:
    return "episode" not in table and "probability" in table


def refuse_unestimable(table: Table) -> None:
    """For a table that comes with no world."""
    if _is_policy(table):
        raise InputError(
            f"{table.name} is a policy, not episodes, so the dynamics cannot be estimated. Give `transitions`."
        )
    if "trip" in table and "episode" not in table:
        raise InputError(f"{table.name} holds trips. Give their network with `links`.")


def log_in(world: Process, table: Table) -> Log:
    """A table of episodes, read as those of this world were."""
    if world.ground is not None:
        return read_track(table.without("action"), world.coding, world.ground.interval)[0]
    if world.has_moves_for_actions:
        return read_track(table, world.coding)[0]
    return read_log(table, world.coding)


def open_in(world: Process, table: Table, options: Options, log: Log | None = None) -> Opened:
    """With the timing and the rules of the options. The `log` is the table's, if the world was made from it."""
    timing = {name: options.take(name) for name in ("discount", "horizon") if name in options}
    if timing.get("discount") == ESTIMATE:
        timing["discount"] = DISCOUNT.start
    if timing:
        world = world.timed(**timing)
    world = with_rules(world, take_rules(options), strict=True)
    if _is_policy(table):
        start = options.take("start")
        if "history" in options:
            raise InputError("`history` has no effect on a known policy.")
        return Opened(world, lambda final: KnownExpert.read(table, cast(Process, final), start))
    if log is None:
        log = log_in(world, table)
        world = holding(world, log)
    steps = log.episodes.steps
    if world.horizon is not None and steps is not None and "clock" in options:
        clock = options.one_of("clock", ("own", "shared"), "own")
        world = world.timed(clock=clock, first_step=int(steps.min()) if clock == "shared" else 0)
    return Opened(world, lambda final: index(log, cast(Process, final)))


def open_tables(cls: type[Process], table: Table, options: Options, reader: Reader) -> Opened:
    """The world of a fit's tables. With no transitions, it is estimated from the demonstrations."""
    coding = Coding.of(reader, options.take("bins"), "state" in table)
    features = reader.each(options.take("features"), "features")
    if "transitions" in options:
        world = from_table(cls, reader(options.take("transitions"), "transitions"), coding)
        return open_in(featured(world, features), table, options)
    log = read_log(table, coding)
    laws = by_column(options.take("next") or {}, coding.columns)
    given = Given(features, laws, take_rules(options), options.whole("horizon", least=1) or None)
    world = estimate(cls, log, coding, given, must_end(options), options.peek("discount") == 0)
    return open_in(featured(world, features), table, options, log)


def open_places(
    cls: type[Process], log: Log, coding: Coding, land: Landscape | list[Table], options: Options
) -> Opened:
    """For a log with no actions, from its landscape or else from its tables of features."""
    if isinstance(land, Landscape):
        world = featured(within_reach(cls, land), land.tables)
    else:
        is_listed = any(map(coding.has_states, land))
        world = featured(of_moves_seen(cls, log, coding, must_end(options), is_listed), land)
    return open_in(world, log.episodes.table, options, log)
