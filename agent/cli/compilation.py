"""Load the tracker, with a notice when Numba must first compile its kernels."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from agent.cli.terminal import print_notice
lazy from agent.mind.filter.primitives import is_cached
lazy from agent.mind.tracker import Tracker
lazy from rules.model import Model

_COMPILE = (
    "from agent.mind.tracker import Tracker; from rules.load import parse_model; "
    "Tracker(parse_model('action a.'))"
)


def announce_compile(part: str) -> None:
    print_notice(f"Compiling the {part} for this machine. It can take a minute, and happens only once.")


def announce_learner_compile() -> None:
    if not is_cached("run_batch"):
        announce_compile("learner")


def open_tracker(model: Model, detail: bool = False) -> Tracker:
    with prepare_tracker_import():
        return Tracker(model, detail=detail)


@contextmanager
def prepare_tracker_import() -> Iterator[None]:
    """Compile the kernel if it is not cached. Create the first tracker inside this context."""
    if not is_cached():
        announce_compile("tracker")
        # Use a subprocess, since the compiler never frees its memory. If it fails, the caller's
        # attempt fails too and reports the error.
        subprocess.run([sys.executable, "-P", "-c", _COMPILE], stdin=subprocess.DEVNULL, capture_output=True)
    with block_import("scipy.linalg"):  # Numba imports it only to test for BLAS
        yield


@contextmanager
def block_import(module: str) -> Iterator[None]:
    """Make importing `module` fail inside the context, to save its memory and load time."""
    is_blocked = sys.modules.setdefault(module, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_blocked:
            del sys.modules[module]
