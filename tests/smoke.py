"""The demo and a short fit with each extra, for an install that has no test tools: python tests/smoke.py [extras]."""

import json
import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import polars as pl

import ulterior

USE = "minutes,link_constant"


def core():
    for line in (
        "demo",
        "fit ulterior-demo/demos.csv --discount 0.9 --features ulterior-demo/features.csv --out grid --json",
        "fit ulterior-demo/demos.csv --discount 0.9 --features ulterior-demo/features.csv --method max-margin",
        "report grid --out grid.html",
        "fit --help",
    ):
        subprocess.run([sys.executable, "-m", "ulterior", *line.split()], check=True, stdout=subprocess.DEVNULL)


def extras():
    import gymnasium
    import minari
    import networkx
    import pandas
    import pyarrow
    import rasterio
    import xlsxwriter
    from distributed import Client
    from minari.data_collector import EpisodeBuffer

    network = ulterior.worlds.city(5)
    trips = ulterior.Routes(network, {"minutes": -3, "link_constant": -1}, by="node").simulate(200, seed=0)
    expected = ulterior.fit(trips, network, use=USE).log_likelihood

    def agrees(source=trips, world=network, **options):
        return np.isclose(ulterior.fit(source, world, use=USE, **options).log_likelihood, expected)

    pandas.DataFrame(trips.to_dict(as_series=False)).to_stata("trips.dta", write_index=False)
    with xlsxwriter.Workbook("trips.xlsx") as book:
        trips.write_excel(book)
    assert agrees("trips.dta") and agrees("trips.xlsx")

    links = ulterior.worlds.network.generators.city_tables(5)[0]["from_node", "to_node", "minutes"]
    networkx.write_graphml(networkx.DiGraph([(u, v, {"minutes": m}) for u, v, m in links.rows()]), "city.graphml")
    assert agrees(world=None, links="city.graphml")

    grid = {"width": 3, "height": 1, "count": 1, "dtype": "float32", "transform": rasterio.Affine(1, 0, 0, 0, -1, 1)}
    with rasterio.open("cover.tif", "w", crs="EPSG:3035", **grid) as raster:
        raster.write(np.array([[[0, 1, 0]]], np.float32))
    track = {"x": [0, 1, 1, 2, 1, 1, 1, 0, 0], "y": [0] * 9}
    habitat = {"features": "cover.tif", "bins": {"x": 1, "y": 1}, "reach": 1, "use": "next_cover", "discount": 0}
    assert ulterior.fit(track, **habitat).weights["next_cover"] > 0

    line = {"type": "LineString", "coordinates": [[500000, 0], [500100, 0]]}
    with open("road.geojson", "w") as file:
        json.dump({"type": "Feature", "properties": {"link": 1}, "geometry": line}, file)
    road = ulterior.Network.from_tables("road.geojson", coordinates="EPSG:32633")
    ulterior.figures.write_geojson(road, {"link": [1]}, "placed.geojson")
    with open("placed.geojson") as file:
        assert round(json.load(file)["features"][0]["geometry"]["coordinates"][0][0], 6) == 15

    with Client(processes=False, dashboard_address=None) as client:
        assert agrees(client=client)

    assert ulterior.fit(trips, network, use=USE, reward="neural").log_likelihood > expected - 1

    seen, actions = np.zeros((51, 4), np.float32), np.arange(50) % 2
    os.environ["MINARI_DATASETS_PATH"] = os.getcwd()
    flags = {"terminations": np.zeros(50, bool), "truncations": np.arange(50) == 49}
    episodes = [EpisodeBuffer(observations=seen, actions=actions, rewards=np.ones(50), **flags)] * 2
    with warnings.catch_warnings(action="ignore"):  # Minari wants an author, and so short a run does not converge.
        minari.create_dataset_from_buffers("pole-v0", episodes, env="CartPole-v1")
        ulterior.fit("pole-v0", env="CartPole-v1", steps=400).save("pole")
    assert ulterior.load("pole").simulate(2, seed=0)["episode"].n_unique() == 2
    assert ulterior.load("pole").wrap().reset(seed=0)[0].shape == (4,)
    assert ulterior.World.from_gymnasium(gymnasium.make("FrozenLake-v1"), discount=0.9).moves == 44
    assert pl.from_arrow(pyarrow.table({"step": [1]})).item() == 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        extras() if "extras" in sys.argv else core()
