"""The command line. Its modules import the library only inside a command, so that `--help` is instant."""

import atexit
import gc
import io
import sys

import typer

from ..errors import FitError, InputError
from . import fitting, predicting, showing
from .flags import as_flags

app = typer.Typer(
    help="Recover the reward that explains what people, animals or agents did.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for panel, commands in {
    "Fit": (fitting.demo, fitting.fit, fitting.train),
    "Judge": (showing.show, showing.score, showing.ask, showing.compare, showing.table, showing.report),
    "Predict": (
        predicting.simulate,
        predicting.what_if,
        predicting.route,
        predicting.probability,
        predicting.flows,
        predicting.skim,
        predicting.destination,
    ),
}.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def main() -> None:
    """Exit status: 0 done, 1 no trustworthy fit, 2 bad input or usage."""
    # Importing Numba leaves half a million objects that last to the end. Searching those for garbage, again and again
    # and then at exit, would take a quarter of a small fit's time. Young garbage is still collected.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack a letter of ours, or of the user's labels.
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ulterior")
    except (InputError, FitError, MemoryError) as error:
        message = f"The job does not fit in memory. {error}" if isinstance(error, MemoryError) else as_flags(str(error))
        print("Error:", "".join(mark if mark.isprintable() else " " for mark in message), file=sys.stderr)
        sys.exit(1 if isinstance(error, FitError) else 2)
