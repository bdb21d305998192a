"""Tracks: places with no actions."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import ulterior
from ulterior import FitWarning, InputError, fit, what_if
from ulterior.worlds.field import world as field

BINS = {"x": 10, "y": 10}
TRUTH = {"next_forest": 0.9, "step_length": -0.06, "log_step_length": -0.3}


def values(result):
    return np.array(list(result.weights.values()))


def landscape(across=9, up=7, hole=True):
    x, y = (np.indices((across, up)).reshape(2, -1) + 0.5) * 10
    cells = pl.DataFrame({"x": x, "y": y, "forest": np.random.default_rng(0).random(len(x))})
    return cells.filter((pl.col("x") != 45) | (pl.col("y") != 35)) if hole else cells


def step_features(cells, reach):
    points = cells[["x", "y"]].to_numpy()
    lengths = np.linalg.norm(points[:, None] - points, axis=2)
    forest = np.broadcast_to(cells["forest"].to_numpy(), lengths.shape)
    return np.stack([forest, lengths, np.log(np.where(lengths, lengths, 1))], axis=2), lengths <= reach


def log_policy(cells, reach, weights, discount):
    """By dense value iteration."""
    features, within = step_features(cells, reach)
    reward, V = np.where(within, features @ weights, -np.inf), np.zeros(len(cells))
    for _ in range(250 if discount else 0):
        V = np.logaddexp.reduce(reward + discount * V, axis=1)
    Q = reward + discount * V
    return Q - np.logaddexp.reduce(Q, axis=1)[:, None]


def walk(cells, chances, episodes=20, steps=60, seed=0):
    """A track whose fixes lie anywhere in their cells, and those cells."""
    rng, totals = np.random.default_rng(seed), chances.cumsum(axis=1)
    visited = [rng.integers(len(cells), size=episodes)]
    for _ in range(steps):
        visited.append((totals[visited[-1]] > rng.random((episodes, 1))).argmax(axis=1))
    visited = np.array(visited).T
    jitter = {name: cells[name].to_numpy()[visited.ravel()] + rng.uniform(-4.9, 4.9, visited.size) for name in "xy"}
    return pl.DataFrame({"episode": np.repeat(np.arange(episodes), steps + 1), **jitter}), visited


@pytest.fixture(params=["listed", "summed"])
def form(request, monkeypatch):
    monkeypatch.setattr(field, "MOST_LISTED", 0 if request.param == "summed" else np.inf)
    return request.param


@pytest.fixture(scope="module")
def roaming():
    cells = landscape()
    return cells, *walk(cells, np.exp(log_policy(cells, 30, list(TRUTH.values()), 0.9)))


@pytest.mark.parametrize("discount", [0, 0.9])
def test_movement_equals_dense_code(roaming, form, discount):
    cells, track, visited = roaming

    def minus(weights):
        return -log_policy(cells, 30, weights, discount)[visited[:, :-1], visited[:, 1:]].sum()

    result = fit(track, features=cells, bins=BINS, reach=30, use=list(TRUTH), discount=discount)
    assert (type(result.world).__name__ == "Field") == (form == "summed")
    assert result.log_likelihood == pytest.approx(-minus(values(result)), abs=1e-6)
    assert minimize(minus, values(result), method="Powell", options={"maxiter": 1}).fun > -result.log_likelihood - 1e-5
    if discount:
        assert np.abs((values(result) - list(TRUTH.values())) / list(result.std_errors.values())).max() < 3


def test_both_forms_agree_in_everything(roaming, monkeypatch, tmp_path):
    cells, track, _ = roaming
    options = {"features": cells, "bins": BINS, "reach": 30, "discount": 0.8, "history": 1}
    use = "next_forest, step_length, stay, cos_turn_angle, odd*forest"
    track = track.with_columns(odd=pl.col("episode") % 2)
    listed = fit(track, use=use, **options)
    monkeypatch.setattr(field, "MOST_LISTED", 0)
    fit(track, use=use, **options).save(tmp_path / "model")
    summed = ulterior.load(tmp_path / "model")
    assert "cells" in repr(summed.world)
    assert summed.weights == pytest.approx(listed.weights, abs=1e-6)
    assert summed.robust_std_errors == pytest.approx(listed.robust_std_errors, rel=1e-4)
    assert_allclose(summed.feature_counts["expert"], listed.feature_counts["expert"])
    held = track.head(200)
    assert summed.score(held).to_dict()["uniform_log_likelihood"] == pytest.approx(
        listed.score(held).to_dict()["uniform_log_likelihood"]
    )
    assert summed.score(held).log_likelihood == pytest.approx(listed.score(held).log_likelihood)
    change = {"forest": "0 if x<30 else forest"}
    assert_allclose(what_if(summed, set=change).value_change, what_if(listed, set=change).value_change, rtol=1e-3)
    one, other = (own.given(odd=1).occupancy().sort("x", "y")["share"] for own in (listed, summed))
    assert_allclose(one, other, atol=1e-4)
    again = fit(summed.simulate(300, steps=40, seed=0), use=use, **options)
    assert np.abs((values(again) - values(summed)) / list(again.std_errors.values())).max() < 3.5


def test_turns_are_measured_from_the_step_before(form):
    track = {"episode": [0] * 5, "x": [5, 15, 25, 25, 15], "y": [5, 5, 5, 15, 5]}
    result = fit(track, bins=BINS, reach=15, history=1, discount=0.5, use="turn_angle, step_length", ridge=1)
    assert result.feature_counts["expert"].to_list() == pytest.approx([np.pi * (0.5 + 0 + 0.5 + 0.75), 30 + 200**0.5])
    with pytest.raises(InputError, match="history=1"):
        fit(track, bins=BINS, discount=0.5, use="turn_angle")


def test_predicted_use_is_the_stationary_distribution(roaming, form, tmp_path):
    cells, track, _ = roaming
    result = fit(track, features=cells, bins=BINS, reach=30, use=list(TRUTH), discount=0.9)
    expected = np.linalg.matrix_power(np.exp(log_policy(cells, 30, values(result), 0.9)), 500)[0]
    assert_allclose(cells.join(result.occupancy(), ["x", "y"], maintain_order="left")["share"], expected, atol=1e-4)
    assert result.places()["state"][0] == "{:g}|{:g}".format(*cells.sort("forest").row(-1)[:2])
    ulterior.report(result, tmp_path / "report.html")
    assert "Predicted use" in (tmp_path / "report.html").read_text()


def test_the_discount_of_a_track_is_estimated_alike_in_both_forms(roaming, monkeypatch):
    cells, track, _ = roaming
    options = {"features": cells, "bins": BINS, "reach": 30, "use": list(TRUTH), "discount": "estimate"}
    listed = fit(track, **options)
    monkeypatch.setattr(field, "MOST_LISTED", 0)
    summed = fit(track, **options)
    assert summed.parameters == pytest.approx(listed.parameters, abs=1e-3)
    assert summed.std_errors == pytest.approx(listed.std_errors, rel=0.02)


def test_both_forms_refuse_maxent_with_a_discount(roaming, form):
    cells, track, _ = roaming
    world = fit(track, features=cells, bins=BINS, reach=30, use=list(TRUTH), discount=0.5).world
    with pytest.raises(InputError, match=r"takes no discount|needs every move listed"):
        ulterior.LogLikelihood(track, world, method="maxent")


def test_a_what_if_starts_where_it_is_told(roaming, form):
    cells, track, _ = roaming
    result = fit(track, features=cells, bins=BINS, reach=30, use=list(TRUTH), discount=0.5)
    best, worst = result.places()["state"].gather([0, -1])

    def value(start):
        return what_if(result, set={"forest": "2 * forest"}, start=start).value_before

    assert value({best: 3, worst: 1}) == pytest.approx(0.75 * value(best) + 0.25 * value(worst))
    with pytest.raises(InputError, match="not negative"):
        value({best: 2, worst: -1})


def test_by_default_distance_is_explained(roaming):
    cells, track, _ = roaming
    for use in (None, "next_forest"):
        result = fit(track, features=cells, bins=BINS, use=use, discount=0.9)
        assert list(result.weights) == ["next_forest", "step_length", "log_step_length", "stay"]
        assert result.to_dict()["reach"] == 30


def test_missed_fixes_and_uneven_times_are_no_steps(roaming):
    cells, track, _ = roaming
    rng, options = np.random.default_rng(1), {"features": cells, "bins": BINS, "reach": 30, "discount": 0.9}
    hour, lost = np.tile(np.arange(61), 20), rng.random(len(track)) < 0.15
    by_hand = track.with_columns(episode=np.cumsum(lost | (hour == 0))).filter(~lost)
    expected = fit(by_hand, **options).weights
    minutes = 60 * hour + rng.integers(-4, 5, len(hour))
    timed = track.with_columns(step=pl.datetime(2020, 5, 1) + pl.duration(minutes=pl.Series(minutes)))
    extra = timed.filter(~lost).sample(50, seed=0).with_columns(pl.col("step") + pl.duration(minutes=20))
    blank = track.with_columns(pl.when(pl.Series(lost)).then(None).otherwise(pl.col(name)).alias(name) for name in "xy")
    for table in (pl.concat([timed.filter(~lost), extra]), blank):
        result = fit(table, **options)
        assert result.weights == pytest.approx(expected, abs=0.02 if "step" in table.columns else 1e-8)
        assert any("usual interval" in note for note in result.warnings)
        assert result.score(table).log_likelihood == pytest.approx(result.log_likelihood)


def test_longitude_and_latitude_give_metres(roaming, form):
    cells, track, _ = roaming
    metres = 6_371_008.8 * np.pi / 180
    widths = {"lon": 20 / metres, "lat": 10 / metres}  # At 60° a degree of longitude is half as long.
    corner = np.round([11 / widths["lon"], 60 / widths["lat"]])

    def on_globe(table):
        lon, lat = (
            (table[name] / 10 + shift) * width for name, shift, width in zip("xy", corner, widths.values(), strict=True)
        )
        return table.drop("x", "y").with_columns(lon=lon, lat=lat)

    options = {"reach": 30.5, "use": list(TRUTH), "discount": 0.9}
    result = fit(on_globe(track), features=on_globe(cells), bins=widths, **options)
    assert result.weights == pytest.approx(fit(track, features=cells, bins=BINS, **options).weights, rel=1e-3)


def test_habitat_from_a_geotiff(tmp_path):
    import rasterio

    cells = landscape(hole=False)
    track, _ = walk(cells, np.exp(log_policy(cells, 30, list(TRUTH.values()), 0.9)))
    coarse = cells["forest"].to_numpy().reshape(9, 7).T[::-1]
    fine = np.kron(coarse, np.ones((2, 2))) + np.tile([[0.1, -0.1], [-0.2, 0.2]], coarse.shape)
    profile = {"width": 18, "height": 14, "count": 1, "dtype": "float64", "crs": "EPSG:3035"}
    with rasterio.open(
        tmp_path / "forest.tif", "w", transform=rasterio.Affine(5, 0, 0, 0, -5, 70), **profile
    ) as raster:
        raster.write(fine, 1)
    options = {"bins": BINS, "reach": 30, "discount": 0.9}
    assert fit(track, features=tmp_path / "forest.tif", **options).weights == pytest.approx(
        fit(track, features=cells, **options).weights
    )
    (tmp_path / "text.tif").write_text("x,y")
    with pytest.raises(InputError, match="cannot be read as a GeoTIFF"):
        fit(track, features=tmp_path / "text.tif", **options)


def test_mistakes_in_a_track_are_named(roaming, form):
    cells, track, _ = roaming
    options = {"features": cells, "bins": BINS, "discount": 0}
    with pytest.raises(InputError, match=r"episode '0', step \d+: the step from here is .* up to 30"):
        fit(track, reach=20, **options)
    with pytest.raises(InputError, match=r"cell '\d+\|65' is not in"):
        fit(track, **options | {"features": cells.filter(pl.col("y") < 60)})
    with pytest.raises(InputError, match="'next_forest'"):
        fit(track, use="forest", **options)


def test_a_ring_needs_its_coordinates():
    rng, places = np.random.default_rng(0), np.arange(300)
    good = 1.0 * (rng.random(300) < 0.2)
    apart = np.abs(places[:, None] - places)
    chances = (np.minimum(apart, 300 - apart) <= 15) * np.exp(good)
    visited = [0]
    for _ in range(1000):
        visited.append(rng.choice(300, p=chances[visited[-1]] / chances[visited[-1]].sum()))
    angle = 2 * np.pi * places / 300
    cells = pl.DataFrame({"state": places, "good": good, "x": np.cos(angle), "y": np.sin(angle)})
    result = fit([visited], features=cells, use="next_good", discount=0)
    assert abs(result.weights["next_good"] - 1) < 2.5 * result.std_errors["next_good"] < 0.2
    with pytest.warns(FitWarning, match="the moves seen are too few"):
        blind = fit([visited], features=cells.drop("x", "y"), use="next_good", discount=0)
    assert not blind.converged and blind.to_dict()["unseen_moves"] > 0.5


def test_the_deer_like_forest(data):
    options = {"features": data / "deer/cells.csv", "bins": {"x": 250, "y": 250}, "discount": 0}
    result = fit(data / "deer/track.csv", **options)
    assert result.converged and result.intervals()["low"][0] > 0
    again = fit(result.simulate(200, seed=0), reach=result.to_dict()["reach"], **options)
    assert np.abs((values(again) - values(result)) / list(again.std_errors.values())).max() < 3


def test_a_track_with_a_gap_keeps_its_animals_names():
    x, y = np.cumsum(np.random.default_rng(0).integers(-1, 2, (2, 400)), axis=1) % 6 + 0.5
    step = np.arange(400)
    track = pl.DataFrame({"episode": step // 50, "person": step // 100, "step": step, "x": x, "y": y})
    options = {"bins": {"x": 1, "y": 1}, "reach": 8, "discount": 0, "use": "step_length", "random": "step_length"}
    result = ulterior.fit(track.filter(step != 20), **options)
    assert result.expected_weights["person"].to_list() == [0, 1, 2, 3]


@pytest.fixture(scope="module")
def unbroken():
    cells = landscape()
    track, visited = walk(cells, np.exp(log_policy(cells, 30, list(TRUTH.values()), 0)), episodes=1, steps=900)
    return cells, track, visited[0]


def test_one_unbroken_track_has_folds_and_a_bootstrap(unbroken, form, tmp_path):
    cells, track, visited = unbroken
    options = {"features": cells, "bins": BINS, "reach": 30, "use": list(TRUTH), "discount": 0}
    result = fit(track, folds=3, bootstrap=200, **options)

    def total(weights, steps):
        return log_policy(cells, 30, weights, 0)[visited[steps], visited[steps + 1]].sum()

    thirds = np.split(np.arange(900), 3)
    rests = [np.setdiff1d(np.arange(900), third) for third in thirds]
    peaks = [minimize(lambda weights, rest=rest: -total(weights, rest), values(result)).x for rest in rests]
    held_out = result.estimate.diagnostics.folds["log_likelihood"]
    assert_allclose(sorted(held_out), sorted(map(total, peaks, thirds)), atol=0.01)
    assert result.errors("bootstrap") == pytest.approx(result.std_errors, rel=0.35)
    result.save(tmp_path / "model")
    assert "intervals (bootstrap)" in str(ulterior.load(tmp_path / "model"))
    with pytest.raises(InputError, match="at least five"):
        fit(track.head(100), bootstrap=200, **options)


def test_a_held_out_track_is_scored_but_for_its_steps_out_of_reach(unbroken, form):
    cells, track, visited = unbroken
    options = {"features": cells, "bins": BINS, "use": list(TRUTH), "discount": 0}
    result = fit(track, reach=30, **options)
    by_step = log_policy(cells, 30, values(result), 0)
    far = by_step[visited[49]].argmin()
    stray = pl.DataFrame({"episode": [0], "x": [500.0], "y": [500.0]})
    held = pl.concat(
        [track[:50], cells[[far]].select("x", "y").insert_column(0, stray["episode"]), stray, track[50:90]]
    )

    score = result.score(held)
    steps = np.delete(np.arange(89), 49)
    assert score.log_likelihood == pytest.approx(by_step[visited[steps], visited[steps + 1]].sum())
    assert score.decisions == 88 and "(3 in all)" in score.warnings[0]
    assert "(3 in all)" in ulterior.compare([result, result], held).warnings[0]
    with pytest.raises(InputError, match="is not in"):
        ulterior.compare([result, fit(track, reach=40, **options)], held)


def test_a_track_is_scored_alike_however_its_times_are_held(unbroken):
    cells, track, _ = unbroken
    hours = pl.duration(hours=pl.int_range(len(track)))
    times = pl.datetime(2020, 5, 1) + hours
    result = fit(track.with_columns(step=times.cast(pl.String)), features=cells, bins=BINS, reach=30, discount=0)
    clock = pl.format("{}:00:00", pl.int_range(len(track)))
    for step in (times.dt.cast_time_unit("ns"), times.dt.cast_time_unit("ms"), hours, clock):
        assert result.score(track.with_columns(step=step)).log_likelihood == pytest.approx(result.log_likelihood)
