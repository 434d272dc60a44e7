"""The directory of compiled kernels. Numba misses edits to a callee in another file, so the key covers all."""

import hashlib
import os
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile

import rules

_RULES_SOURCES = "compiler/records.py", "compiler/tables.py", "limits.py", "events.py"


def compute_cache_key(kernel_directory: Path) -> str:
    """Hash every source under `kernel_directory`, and the modules of `rules` that kernels depend on."""
    dependencies = [Path(rules.__file__).parent / name for name in _RULES_SOURCES]
    digest = hashlib.sha256(f"{kernel_directory} {sys.version} {version('numba')}".encode())
    for source in sorted(kernel_directory.rglob("*.py")) + dependencies:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@cache
def get_cache_directory() -> Path | None:
    """Return None if the directory is not writable, in which case Numba does not read it either."""
    key = compute_cache_key(Path(__file__).parent)
    try:
        root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directory = Path(root) / "intentd" / key
        directory.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=directory).close()
    except OSError, RuntimeError:  # RuntimeError: the user has no home directory
        return None
    return directory


def is_cached(entry_point: str = "run_forecast") -> bool:
    """Whether `entry_point` will load from the cache instead of compiling."""
    directory = get_cache_directory()
    return directory is not None and any(directory.glob(f"*/*.{entry_point}-*.nbc"))
