"""Every Python and `sh` example in the docs runs, in the order of its page, and so do the example programs."""

import importlib.util
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from ulterior.cli import demo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WORKED = sorted((ROOT / "docs/worked").glob("*.md"))
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.M | re.S)


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    demo.run(folder := tmp_path_factory.mktemp("docs") / "ulterior-demo")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, demo_folder, run):
    shutil.copytree(demo_folder, "ulterior-demo")
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "ulterior" and run(*arguments)[0] == 0, line
        elif "import torch" not in code or importlib.util.find_spec("torch"):
            exec(code, names)


@pytest.mark.parametrize("page", WORKED, ids=lambda page: page.name)
def test_the_worked_studies_print_what_they_show(page, data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(data)
    text = page.read_text()
    exec("".join(code for _, code in BLOCK.findall(text)), {})
    assert capsys.readouterr().out == "".join(re.findall(r"^```text\n(.*?)^```", text, re.M | re.S))
    assert (tmp_path / f"{page.stem}.png").exists()


@pytest.mark.parametrize("page", PAGES + WORKED, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
        ], anchor


def example(name, argument, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(argument)])
    runpy.run_path(str(ROOT / "examples" / name))
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("name", "folder", "expected"),
    [
        ("bus.py", "bus/raw", ["replacement 7.636", "mileage 71.513", "replacement 10.075 (1.582)", "mileage 2.293"]),
        ("borlange.py", "borlange/raw", ["time -2.49412", "left_turn -0.93308", "-6,302.9294"]),
        ("shanghai.py", "shanghai", ["Closing link", "95% interval"]),
    ],
)
def test_examples_on_published_data(name, folder, expected, data, monkeypatch, capsys, tmp_path):
    data = data.resolve()
    monkeypatch.chdir(tmp_path)
    printed = example(name, data / folder, monkeypatch, capsys)
    assert all(text in printed for text in expected), printed


def test_the_figure_of_six_methods(tmp_path, monkeypatch, capsys):
    assert "noisy lagrangian" in example("six_methods.py", tmp_path / "figure.png", monkeypatch, capsys)
    assert (tmp_path / "figure.png").stat().st_size > 10_000
