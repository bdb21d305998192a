"""Whole processes of this checkout, beside those of version 0.2.0 in an environment of its own."""

import json
import subprocess
import sys
import tempfile

import numpy as np
from common import CACHE, HERE, data, process, python_with, report, run
from networks import million_files

RELEASE = "6523518"


def pythons():
    """The release's interpreter, and ours."""
    source = CACHE / "release.tar"
    subprocess.run(["git", "archive", "--output", source, "--prefix=ulterior/", RELEASE], cwd=HERE.parent, check=True)
    return python_with("released", [f"{source}[neural]"]), sys.executable


def compared(name, *arguments):
    """Each is warmed up on the demo, so that neither compiles."""
    with tempfile.TemporaryDirectory() as folder:
        for number, python in enumerate(pythons()):
            process(python, "-m", "ulterior", "demo", f"{folder}/{number}")
    theirs, ours = (process(python, "-m", "ulterior", *arguments) for python in pythons())
    for what, before, now in zip(("seconds", "peak GB", "seconds of CPU"), theirs, ours, strict=True):
        report(name, what, before, now, before / now)


def million():
    """Work, the measure, the release's, ours, and the ratio."""
    compared("1.2 million links, 100,000 trips", "fit", *million_files())


def wikispeedia():
    """The same, for real paths."""
    folder = data("wikispeedia")
    files = folder / "trips.parquet", "--links", folder / "links.parquet"
    compared("Wikispeedia", "fit", *files, "--use", "log_in_degree,link_constant")


def demo():
    """The first demo's seconds, from an empty cache of compiled code: the release's, ours, and the ratio."""

    def first(python):
        with tempfile.TemporaryDirectory() as folder:
            return process(python, "-m", "ulterior", "demo", f"{folder}/demo", NUMBA_CACHE_DIR=folder)[0]

    theirs, ours = np.min([list(map(first, pythons())) for _ in range(2)], axis=0)
    report(theirs, ours, theirs / ours)


def neural():
    """Shanghai, by seed: the release's seconds and its log-likelihood a held-out trip, then ours, and the ratio."""
    folder, model = data("shanghai"), CACHE / "neural.ulterior"
    files = folder / "trips_train.csv", "--links", folder / "links.csv", "--nodes", folder / "nodes.csv"
    options = "--use", "length,highway,left_turn,right_turn,u_turn,link_constant", "--reward", "neural", "--out", model

    def fitted(python, seed):
        seconds = process(python, "-m", "ulterior", "fit", *files, *options, "--seed", seed)[0]
        line = [python, "-m", "ulterior", "score", model, folder / "trips_test.csv", "--json"]
        score = json.loads(subprocess.run(line, stdout=subprocess.PIPE, check=True).stdout)
        return seconds, f"{score['log_likelihood'] / score['episodes']:.3f}"

    for seed in (0, 10, 11):
        theirs, ours = (fitted(python, seed) for python in pythons())
        report(seed, *theirs, *ours, theirs[0] / ours[0])


if __name__ == "__main__":
    run([million, wikispeedia, demo, neural])
