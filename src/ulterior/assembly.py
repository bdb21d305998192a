"""From the options of a fit to its objects. Each takes the options that it uses, so no table says which apply."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .choice.base import DISCOUNT, LIKELIHOODS, Choice
from .data.episodes import DESIGN, DemosLike, read_demos
from .data.expressions import mentioned
from .data.features import Features
from .data.reader import Reader
from .data.sources import Rows
from .data.tables import key
from .errors import InputError, listing
from .estimators.adam import Adam
from .estimators.discount import ProfileLikelihood
from .estimators.dynamics import DynamicsError
from .estimators.effects import Effects
from .estimators.estimate import Estimator
from .estimators.intending import Switching
from .estimators.likelihood import MaximumLikelihood
from .estimators.margins import DivergenceMargin, Lagrangian
from .estimators.matching import AgainstRivals, Matching
from .estimators.mixture import Mixture
from .estimators.posterior import LEAST_DRAWS, Posterior
from .estimators.ranking import Ranking
from .estimators.resampling import Bootstrap, Check, Folds
from .estimators.settling import settled
from .estimators.spreads import RandomWeights
from .estimators.unseen import moves_unseen
from .machine import require_memory
from .models.model import Model, Prior
from .options import Options, Progress, quiet, split_names
from .rewards.base import LinearReward, Reward
from .rewards.neural import NeuralReward
from .rewards.tabular import TabularReward
from .worlds.base import Demonstrations, Opened, as_world
from .worlds.choices.world import Choices, has_no_dynamics
from .worlds.continuous.world import Continuous, is_continuous
from .worlds.field.world import open_track
from .worlds.network.world import Network
from .worlds.preferences import Preferences, choices_count
from .worlds.tabular.opening import ESTIMATE, open_tables, refuse_unestimable
from .worlds.tabular.world import LISTED, World
from .worlds.tailored.world import Tailoring
from .worlds.varied.world import with_attributes

METHODS = (*LIKELIHOODS, "apprenticeship", "max-margin", "divergence-margin", "lagrangian")
MOST_KINDS, MOST_INTENTIONS = 20, 10
_SPREAD = re.compile(r"\s*sd\((.*)\)\s*")


class Study(NamedTuple):
    """Everything that a fit needs."""

    model: Model
    demos: Demonstrations
    estimator: Estimator
    checks: tuple[Check, ...] = ()  # what is done with a trustworthy estimate


def assemble(source: DemosLike, options: Options, reader: Reader, progress: Progress = quiet) -> Study:
    if "env" in options:
        return _in_simulator(source, options, reader)
    opened = _open(source, options, reader)
    reward, demos = _reward(opened, options, progress)
    _refuse_unused_attributes(reward, options, reader)
    if "preferences" in options:
        with_choices = choices_count(options)
        demos = Preferences.of(demos, reader(options.take("preferences"), "preferences"), with_choices)
        job = f"The errors of {len(reward.names):,} weights from {len(demos.weights):,} comparisons"
        require_memory(
            40.0 * len(reward.names) * len(demos.weights), job, "Use fewer features, or fewer `preferences`."
        )
    if not demos.mass:
        raise InputError("The demonstrations hold no decision: every episode or trip is a single place.")
    estimator = _estimator(reward, demos, options, reader)
    choice = demos.choice(estimator.rule)
    if options.peek("discount") == ESTIMATE:
        choice = Choice(estimator.rule, (DISCOUNT,))
    model = Model(reward, choice)
    if estimator.rule in LIKELIHOODS:
        fixed = _fixed(options)
        model = model.fixing(
            {name: fixed[name] for name in fixed if "random" not in options or not _SPREAD.fullmatch(name)}
        )
        if reward.is_named:
            model = replace(model, prior=Prior(ridge=options.positive("ridge")))
    return Study(model, demos, estimator, tuple(_checks(model, demos, estimator, options)))


def _in_simulator(source: DemosLike, options: Options, reader: Reader) -> Study:
    from .worlds.simulator.world import Simulator  # isort: skip (its extra is the one to ask for first)
    from .estimators.sampled.estimator import Sampled
    from .estimators.sampled.ranked import Ranked
    from .estimators.sampled.recipe import step_reward

    if reader.attributes is not None:
        raise InputError("`attributes` has no effect in a simulator.")
    demos = Simulator.for_fit(options).read(source, reader)
    reward = step_reward(demos, options)
    estimator = Ranked.take(options, reader) if "preferences" in options else Sampled.take(options, reward)
    return Study(Model(reward, Choice(estimator.rule)), demos, estimator)


def _open(source: DemosLike, options: Options, reader: Reader) -> Opened:
    if "world" in options:
        return as_world(options.take("world"), "Name tables by keyword.").open(source, options, reader)
    if any(name in options for name in ("links", "turns", "nodes")):
        return Network.open_tables(source, options, reader)
    table = read_demos(source, reader, "episode", LISTED)
    if is_continuous(table, options, reader):
        return Continuous.open_table(table, options, reader)
    if has_no_dynamics(table, options, reader):
        return Choices.open_tables(table, options, reader)
    if "transitions" in options:
        return open_tables(World, table, options, reader)
    refuse_unestimable(table)
    return open_tables(World, table, options, reader) if "action" in table else open_track(table, options, reader)


def _refuse_unused_attributes(reward: Reward, options: Options, reader: Reader) -> None:
    conditions = mentioned([str(options.peek("available")), *split_names(options.peek("membership"))])
    used = {*map(key, reward.features.selection.mentions), *map(key, conditions), *DESIGN}
    if reader.joined and used.isdisjoint(map(key, reader.joined)):
        raise InputError(f"`attributes` has no effect, since `use` names none of {listing(reader.joined)}.")


def _reward(opened: Opened, options: Options, progress: Progress) -> tuple[Reward, Demonstrations]:
    """With the demonstrations, in the form of the world whose moves it can tell apart."""
    world, categories = opened.world, options.names("categories")
    kind = options.take("reward") or ("tabular" if "per" in options else None)
    if not callable(kind) and kind is not None:
        kind = options.one_of("reward", ("linear", "tabular", "neural"), kind)
    columns = world.feature_columns(options.names("use") if "use" in options else None, kind or opened.usual_reward)
    kind = kind or (opened.usual_reward if columns else "tabular")
    if not columns and kind in ("linear", "neural"):
        raise InputError(f"A {kind} reward needs features. Give `features`, or use `reward='tabular'`.")
    per, (by_move, by_place) = None, world.units
    if kind == "tabular":
        per = options.one_of("per", world.units, by_move)
        columns = columns or world.grounding()  # a constant, where the values need one to be finite
    world = world.for_reward(columns, per, options)  # with a history, or without the turns that it cannot see
    tailoring = Tailoring.of(world, columns, options)
    if tailoring is None:
        alike = opened.demos_in(world)
    elif kind == "neural" or callable(kind) or options.peek("method") not in (None, *LIKELIHOODS):
        raise InputError(
            "Link size, nests and features of the destination need a linear or tabular reward, fitted by likelihood."
        )
    else:
        alike = _tailored(opened.demos_in(tailoring.ready(world)), tailoring, options, progress)
    demos = with_attributes(alike, columns, categories)
    has_attributes, world = demos is not alike, demos.world
    features = Features.select(world, columns, categories)
    if kind == "tabular" and has_attributes:
        raise InputError("A tabular reward has one effect for everybody, so it takes no attributes.")
    if kind == "tabular":
        return TabularReward(world, features, per_place=per == by_place), demos
    if kind == "neural":
        return NeuralReward.new(world, features, _seed(options)), demos
    return (LinearReward if isinstance(kind, str) else kind)(world, features), demos


def _tailored(trips: Demonstrations, tailoring: Tailoring, options: Options, progress: Progress) -> Demonstrations:
    """The plain model comes first. It damps the loops, and says where trips may well go."""
    progress("fitting the plain model")
    mentions = set(map(key, mentioned(tailoring.common)))
    categories = [name for name in options.names("categories") if key(name) in mentions]
    reward = LinearReward(trips.world, Features.select(trips.world, tailoring.common, categories))
    fixed = {name: value for name, value in _fixed(options).items() if key(name) in map(key, reward.names)}
    model = Model(reward, trips.choice("causal")).fixing(fixed)
    estimate, trips = settled(MaximumLikelihood("causal"), model, trips, progress)
    return tailoring.applied(
        trips, reward.features.selection, dict(zip(reward.names, estimate.values.tolist(), strict=False))
    )


def _estimator(reward: Reward, demos: Demonstrations, options: Options, reader: Reader) -> Estimator:
    method = options.take("method")
    if isinstance(method, Estimator):
        return method
    method = options.one_of("method", METHODS, "causal")
    if options.peek("discount") == ESTIMATE:
        others = ("bootstrap", "folds", "random", "intentions", "posterior", "preferences")
        if method != "causal" or not reward.linear or any(name in options for name in others):
            raise InputError(
                "The discount is estimated for linear rewards by `method='causal'`, with no `bootstrap`, `folds`, "
                "`random`, `intentions`, `posterior` or `preferences`."
            )
        return _in_crowd(ProfileLikelihood(method, _most(options, ProfileLikelihood.most)), demos, reward, options)
    if method in LIKELIHOODS:
        return _in_crowd(_by_likelihood(method, reward, options), demos, reward, options)
    return _by_margin(method, reward, options, reader)


def _most(options: Options, default: int) -> int:
    return options.whole("max_iterations", 1, default)


def _seed(options: Options) -> int:
    return options.whole("seed", least=0)


def _fixed(options: Options) -> Mapping[str, float]:
    return options.mapping("fix", "name: value")


def _by_likelihood(rule: str, reward: Reward, options: Options) -> Estimator:
    if isinstance(reward, TabularReward):
        return Effects(rule, options.positive("penalty"), _seed(options), _most(options, Effects.most))
    if not reward.is_named:
        return Adam(rule, options.positive("learning_rate"), _seed(options), _most(options, Adam.most))
    return MaximumLikelihood(rule, _most(options, MaximumLikelihood.most))


def _counts(options: Options, name: str, most: int) -> tuple[int, ...]:
    given = options.take(name)
    is_text = isinstance(given, str) and all(count.isdecimal() for count in split_names(given))
    counts = np.unique(list(map(int, split_names(given))) if is_text else given)
    if counts.dtype.kind != "i" or not counts.size or counts[0] < 1 or not 2 <= counts[-1] <= most:
        raise InputError(
            f"`{name}` is {given}; give a number from 2 to {most}, or several to compare, such as 1, 2 and 3."
        )
    return tuple(counts.tolist())


def _random_weights(rule: str, options: Options) -> RandomWeights:
    shapes = {}
    for item in options.names("random"):
        name, _, shape = item.rpartition(":")
        is_shape = shape.strip().lower() in ("normal", "lognormal")
        shapes[name.strip() if is_shape else item] = shape.strip().lower() == "lognormal"
    if not shapes:
        raise InputError("`random` names no weight.")
    spreads = {match[1]: value for name, value in _fixed(options).items() if (match := _SPREAD.fullmatch(name))}
    return RandomWeights(rule, shapes, spreads, _most(options, RandomWeights.most))


def _in_crowd(alike: Estimator, demos: Demonstrations, reward: Reward, options: Options) -> Estimator:
    """The estimator for demonstrators who differ, or for a posterior, given the one for a single best reward."""
    asked = [name for name in ("kinds", "random", "intentions", "posterior") if name in options]
    for detail, whole in (("membership", "kinds"), ("switching", "intentions")):
        if detail in options and whole not in options:
            raise InputError(f"`{detail}` has no effect without `{whole}`.")
    if not asked:
        return alike if demos.has_choices else Ranking(alike)
    if len(asked) > 1:
        raise InputError(f"`{asked[0]}` and `{asked[1]}` are different models. Fit each, and compare them.")
    if not reward.is_named and (asked == ["random"] or not isinstance(reward, TabularReward)):
        raise InputError(f"`{asked[0]}` does not take a {reward.kind} reward.")
    if reward.world.name == Continuous.name and demos.has_choices:
        raise InputError(f"`{asked[0]}` would ignore the error of the regression that continuous logs rest on.")
    if asked == ["posterior"]:
        if "max_iterations" in options:
            raise InputError("`max_iterations` has no effect on a `posterior`.")
        penalty = alike.penalty if isinstance(alike, Effects) else 0.0
        return Posterior(alike.rule, options.whole("posterior", least=LEAST_DRAWS), _seed(options), penalty)
    if "preferences" in options:
        raise InputError(f"`{asked[0]}` is for the demonstrators' own choices, and `preferences` are somebody else's.")
    if asked == ["random"]:
        return _random_weights(alike.rule, options)
    alike = replace(alike, most=type(alike).most)  # type: ignore[type-var, attr-defined]
    if asked == ["intentions"]:
        by_state = options.one_of("switching", ("fixed", "state"), "fixed") == "state"
        counts = _counts(options, "intentions", MOST_INTENTIONS)
        return Switching(alike, counts, by_state, _seed(options), _most(options, Switching.most))
    items, terms = options.names("membership"), None
    if items:
        terms = Features.select(Rows(demos.attributes(mentioned(items))), items).selection
    return Mixture(alike, _counts(options, "kinds", MOST_KINDS), terms, _seed(options), _most(options, Mixture.most))


def _by_margin(method: str, reward: Reward, options: Options, reader: Reader) -> Estimator:
    if not reward.linear and method != "lagrangian":
        raise InputError(
            f"`method={method!r}` needs features and a linear reward. For other rewards use `method='lagrangian'`."
        )
    scaling = options.take("scaling") is None
    if method == "max-margin" and "rivals" in options:
        return AgainstRivals(name=method, scaling=scaling, rivals=reader(options.take("rivals"), "rivals"))
    if method in ("apprenticeship", "max-margin"):
        tolerance = options.positive("tolerance", Matching.tolerance)
        return Matching(name=method, scaling=scaling, tolerance=tolerance, most=_most(options, Matching.most))
    cls = Lagrangian if method == "lagrangian" else DivergenceMargin
    estimator = cls(
        name=method,
        scaling=scaling,
        divergence=options.one_of("divergence", ("disagreement", "kl"), cls.divergence),
        tolerance=options.positive("tolerance", cls.tolerance) if reward.linear else cls.tolerance,
        most=_most(options, cls.most),
    )
    if isinstance(estimator, Lagrangian) and "multiplier" in options:
        return replace(estimator, multiplier=options.positive("multiplier"))
    return replace(estimator, cost=options.positive("slack_cost", cls.cost, infinite=True))


def _checks(model: Model, demos: Demonstrations, estimator: Estimator, options: Options) -> list[Check]:
    checks: list[Check] = []
    if "bootstrap" in options and model.reward.world.name == Continuous.name and demos.has_choices:
        raise InputError(
            "On continuous logs the errors allow for the regression, which a `bootstrap` would hold fixed."
        )
    if "bootstrap" in options and isinstance(estimator, Mixture | Switching):
        raise InputError(
            "`bootstrap` has no effect with `kinds` or `intentions`, which may swap places from draw to draw."
        )
    if "bootstrap" in options and model.reward.is_named and not isinstance(estimator, Posterior):
        checks.append(Bootstrap(options.whole("bootstrap", least=10), _seed(options), options.take("client")))
    if "folds" in options:
        checks.append(Folds(options.whole("folds", least=2), _seed(options), options.take("client")))
    # These come last, since they move the estimate away from the optimum, or change its verdict.
    rests_on_dynamics = estimator.rule in LIKELIHOODS and demos.has_choices
    if model.reward.is_named and rests_on_dynamics and model.reward.world.has_estimated_dynamics:
        checks.append(DynamicsError(_seed(options)))
    return [*checks, moves_unseen]
