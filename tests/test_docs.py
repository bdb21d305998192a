"""Every example in the docs runs, in the order of its page, and prints what the page shows. So do the programs."""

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
# An example, and the output that stands straight under it. One line between them may say that its numbers vary.
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```\n(?:\n(The numbers vary[^\n]*\n\n)?```text\n(.*?)^```)?", re.M | re.S)
NUMBER = re.compile(r"-?\d[\d.,]*")


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    demo.run(folder := tmp_path_factory.mktemp("docs") / "ulterior-demo")
    return folder


def is_shown(printed, shown, numbers_vary=False):
    """Spacing does not count, and … stands for whatever a page leaves out."""
    if numbers_vary:
        printed, shown = NUMBER.sub("0", printed), NUMBER.sub("0", shown)
    pattern = "".join("(?:.* )?" if word == "…" else re.escape(f"{word} ") for word in shown.split())
    return re.fullmatch(pattern, "".join(f"{word} " for word in printed.split())) is not None


def run_commands(code, run):
    printed = ""
    for line in code.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        status, output, _ = run(*arguments)
        assert program == "ulterior" and status == 0, line
        printed += output
    return printed


def check_examples(page, run, capsys):
    names = {}
    for language, code, varies, shown in EXAMPLE.findall(page.read_text()):
        if "import torch" in code and not importlib.util.find_spec("torch"):
            continue
        if language == "sh":
            printed = run_commands(code, run)
        else:
            exec(code, names)
            printed = capsys.readouterr().out
        assert not shown or is_shown(printed, shown, bool(varies)), f"{page.name} should show:\n{printed}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_print_what_they_show(page, demo_folder, run, capsys):
    shutil.copytree(demo_folder, "ulterior-demo")
    check_examples(page, run, capsys)


@pytest.mark.parametrize("page", WORKED, ids=lambda page: page.name)
def test_the_worked_studies_print_what_they_show(page, data, run, capsys):
    Path("data").symlink_to(data)
    check_examples(page, run, capsys)
    assert Path(f"{page.stem}.png").exists()


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES + WORKED if page.stem not in ("api", "architecture", "benchmarks")],
    ids=lambda page: page.name,
)
def test_a_page_opens_with_an_example_and_its_output(page):
    opening = page.read_text().partition("\n## ")[0]
    assert any(shown for *_, shown in EXAMPLE.findall(opening))


@pytest.mark.parametrize(
    ("shown", "numbers_vary", "expected"),
    [
        ("food 1.04 shade 0.30", False, True),
        ("…\nshade   0.30\n", False, True),
        ("food 1.05 …", False, False),
        ("food 1.0 …", False, False),
        ("food 1.04", False, False),
        ("food -2 …", True, True),
        ("noise 1.04 …", True, False),
    ],
)
def test_stale_output_is_noticed(shown, numbers_vary, expected):
    assert is_shown("food  1.04\nshade 0.30\n", shown, numbers_vary) == expected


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
