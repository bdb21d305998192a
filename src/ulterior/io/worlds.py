"""Each kind of world's section of a model file. It holds only the feature columns that are in use."""

import re
from typing import cast

import polars as pl

from ..data.archive import Document
from ..data.expressions import mentioned
from ..data.features import Selection
from ..data.labels import Ids
from ..data.sources import ABSENT, ZERO, Source
from ..data.tables import Table, key
from ..errors import InputError
from ..kernels.dynamics import Dynamics
from ..worlds.base import BaseWorld
from ..worlds.choices.world import Choices
from ..worlds.continuous.basis import Basis
from ..worlds.continuous.regression import Regression
from ..worlds.continuous.states import Columns
from ..worlds.continuous.world import Continuous
from ..worlds.field.world import Field
from ..worlds.network.geometry import Shapes
from ..worlds.network.streets import Loops
from ..worlds.network.world import Network
from ..worlds.tabular.coding import Coding
from ..worlds.tabular.ground import Ground
from ..worlds.tabular.history import with_past
from ..worlds.tabular.process import Motion, Past, Process, Seen
from ..worlds.tabular.rules import ruled
from ..worlds.tabular.world import World
from ..worlds.tailored.world import Tailored
from ..worlds.varied.world import Varied
from .keys import SELECTION, entries, pick, rebuilt

_DYNAMICS = "first indptr indices chances pools"
_TABULAR = "states actions action_of discount horizon clock first_step parts coordinates estimated notes"
_GROUND = "reach is_geographic interval terms is_guessed"
_FIELD = "cells parts discount has_turns notes"
_CHOICES = "bounds episode has_column available notes"
_CONTINUOUS = "actions action_width discount anchors anchor_weights has_endings available changes"
_VARIED = "pieces categories fineness"
_NETWORK = "links nodes ends listed_turns zones opposite coordinates geographic closed available turning history notes"
_ON_STREETS = "crs mode losses"
_TAILORED = "own nests guide sized_from least"
_FOR_CONGESTION = r".*capacity.*|lanes|b|power|(vdf_)?(alpha|beta)|(free_)?speed"  # kept though the reward needs none


def _write_source(source: Source | None, selection: Selection, *others: str) -> Document | None:
    if source is None:
        return None
    return {
        "columns": source.in_use([*selection.mentions, *others], selection.text_columns),
        "rows": source.rows,
        "by_state": source.by_state,
        "keys": source.keys,
    }


def _read_source(section: Document, size: int) -> Source:
    frame, rows = section["columns"], section["rows"]
    # Kernels do not check their indices, so a damaged file must stop here.
    if frame.width and (len(frame) != size if rows is None else rows.min() < ZERO or rows.max() >= len(frame)):
        raise ValueError("a feature has no row")
    by_state = section["by_state"]
    if frame.width and by_state is not None and (by_state.min() < ABSENT or by_state.max() >= len(frame)):
        raise ValueError("a state's feature has no row")
    if rows is not None and rows.shape != (size,):
        raise ValueError("the features do not match the moves")
    return Source(Table("The model's own table", frame), rows, by_state, section.get("keys"))


def _read_table(frame: pl.DataFrame, rows: int) -> Table:
    return _read_source({"columns": frame, "rows": None, "by_state": None}, rows).table


def _write_tabular(world: Process, selection: Selection) -> Document:
    base, history = world.unruled, None
    rules = world.base.rules
    conditions = mentioned([*rules.values(), *filter(None, base.motion.laws.values() if base.motion else ())])
    if world.past is not None:
        labels = {"states": world.states, "dynamics": pick(world.dynamics, _DYNAMICS)}
        history = {**labels, **pick(world.past, "length state pair revisit")}
    return {
        "dynamics": pick(base.dynamics, _DYNAMICS),
        **pick(base, _TABULAR),
        "features": [_write_source(source, selection, *conditions) for source in base.sources],
        "coding": pick(base.coding, "columns widths action_width"),
        "seen": pick(base.seen, "pair following weight times"),
        "motion": pick(base.motion, "laws account ends depths"),
        "ground": pick(base.ground, _GROUND),
        "rules": rules,
        "history": history,
    }


def _read_tabular(section: Document) -> Process:
    dynamics = Dynamics(**section["dynamics"])
    base = World(
        dynamics,
        **entries(section, _TABULAR),
        feature_sources=tuple(_read_source(source, dynamics.pairs) for source in section["features"]),
        coding=Coding(**section["coding"]),
        seen=rebuilt(Seen, section["seen"]),
        motion=rebuilt(Motion, section.get("motion")),
        ground=rebuilt(Ground, section.get("ground")),
    )
    if any(source.by_state is not None and len(source.by_state) != dynamics.states for source in base.sources):
        raise ValueError("the features do not match the states")
    base, history = ruled(base, section["rules"]), section["history"]
    if history is None:
        return base
    past = Past(base, history["length"], history["state"], history["pair"], history["revisit"])
    return with_past(past, Dynamics(**history["dynamics"]), history["states"])


def _write_network(network: Network, selection: Selection, *others: str) -> Document:
    names = [*mentioned([network.available or ""]), *others]
    lengths = () if network.lengths is None else ("length",)
    columns = network.link_features.table
    for_congestion = [
        name
        for name in columns.frame.columns
        if re.fullmatch(_FOR_CONGESTION, key(name)) and _is_numeric(columns, name)
    ]
    return {
        **pick(network, f"{_NETWORK} {_ON_STREETS}"),
        "link_features": _write_source(network.link_features, selection, *names, *lengths, *for_congestion),
        "turn_features": _write_source(network.turn_features, selection, *names),
        "node_features": _write_source(network.node_features, selection, *names, "zone_id"),
        "shapes": pick(network.shapes, "bounds points"),
        "loops": pick(network.loops, "links cluster damping traversals"),
    }


def _is_numeric(table: Table, column: str) -> bool:
    return table[column].cast(pl.Float64, strict=False).null_count() == table[column].null_count()


def _read_network(section: Document) -> Network:
    by_turn, by_node = section["turn_features"], section.get("node_features")
    return Network(
        **entries(section, _NETWORK),
        **entries(section, _ON_STREETS, optional=True),
        link_features=_read_source(section["link_features"], len(section["links"])),
        turn_features=None if by_turn is None else _read_source(by_turn, section["listed_turns"].shape[1]),
        node_features=None if by_node is None else _read_source(by_node, len(section["nodes"])),
        shapes=rebuilt(Shapes, section.get("shapes")),
        loops=rebuilt(Loops, section.get("loops")),
    )


def _read_tailored(section: Document) -> Tailored:
    return Tailored(
        _read_network(section["base"]), common=Selection(**section["common"]), **entries(section, _TAILORED)
    )


def _write_choices(world: Choices, selection: Selection) -> Document:
    names, text = world.mentions(selection), selection.text_columns
    menu = None if world.menu is None else Source(world.menu).in_use(["action", *names], {"action", *text})
    return {
        **pick(world, _CHOICES),
        "table": Source(world.table).in_use(names, text),
        "action": pick(world.action, "labels codes"),
        "menu": menu,
    }


def _read_choices(section: Document) -> Choices:
    action, menu = Ids(**section["action"]), section["menu"]
    table = _read_table(section["table"], len(action.codes))
    menu = None if menu is None else Table("The model's own actions", menu)
    return Choices(table=table, action=action, menu=menu, **entries(section, _CHOICES))


def _write_field(field: Field, selection: Selection) -> Document:
    return {
        **pick(field, _FIELD),
        "coding": pick(field.coding, "columns widths"),
        "ground": pick(field.ground, _GROUND),
        "habitat": Source(field.habitat).in_use(selection.mentions, selection.text_columns),
    }


def _read_field(section: Document) -> Field:
    habitat = _read_table(section["habitat"], len(section["cells"]))
    parts = entries(section, _FIELD)
    return Field(coding=Coding(**section["coding"]), ground=Ground(**section["ground"]), habitat=habitat, **parts)


def _write_continuous(world: Continuous) -> Document:
    basis, penalty, onward, _ = world.regression
    return {
        **pick(world, _CONTINUOUS),
        "table": world.table.frame.with_columns(pl.col(pl.Categorical).cast(pl.String)),
        "columns": pick(world.columns, "continuous levels"),
        "basis": pick(basis, "continuous limits centre scale waves mixing"),
        "regression": {"penalty": penalty, "onward": onward},
    }


def _read_continuous(section: Document) -> Continuous:
    columns = Columns(**section["columns"])
    table = columns.clean(Table("The model's own states", section["table"]))
    regression = Regression(Basis(**section["basis"]), **section["regression"])
    return Continuous(table, columns, regression=regression, **entries(section, _CONTINUOUS))


def _read_varied(section: Document) -> Varied:
    attributes = Table("The model's own attributes", section["attributes"])
    return Varied(read(section["base"]), attributes, **entries(section, _VARIED))


def write(world: BaseWorld, selection: Selection) -> Document:
    if isinstance(world, Varied):
        parts = {"base": write(world.base, selection), "attributes": world.attributes.frame}
        return {"type": "varied", **parts, **pick(world, _VARIED)}
    if isinstance(world, Tailored):
        base = _write_network(cast(Network, world.base), selection, *world.mentions)
        return {"type": "tailored", "base": base, "common": pick(world.common, SELECTION), **pick(world, _TAILORED)}
    if isinstance(world, Choices):
        return {"type": "choices", **_write_choices(world, selection)}
    if isinstance(world, Continuous):
        return {"type": "continuous", **_write_continuous(world)}
    if isinstance(world, Field):
        return {"type": "field", **_write_field(world, selection)}
    if isinstance(world, World):
        return {"type": "tabular", **_write_tabular(world, selection)}
    if isinstance(world, Network):
        return {"type": "network", **_write_network(world, selection)}
    if world.name == "environment":
        from . import simulators

        return {"type": "simulator", **simulators.write_world(world)}
    raise InputError(f"A model file holds no code, so a world of your own ({type(world).__name__}) cannot be saved.")


def read(section: Document) -> BaseWorld:
    if section["type"] == "simulator":
        from . import simulators

        return simulators.read_world(section)
    readers = {
        "tabular": _read_tabular,
        "network": _read_network,
        "choices": _read_choices,
        "field": _read_field,
        "continuous": _read_continuous,
        "varied": _read_varied,
        "tailored": _read_tailored,
    }
    return readers[section["type"]](section)
