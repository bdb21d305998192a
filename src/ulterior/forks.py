"""Refusing to work in a forked process, where it would hang."""

import os

_first_user: int | None = None  # the process in which Polars started its threads for us


def require_unforked() -> None:
    """Polars' threads do not survive a fork, and a child that needs them would wait for ever."""
    global _first_user
    _first_user = _first_user or os.getpid()
    if _first_user != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already used ulterior, and it would hang. Use threads, "
            "or start processes with multiprocessing.get_context('spawn')."
        )
