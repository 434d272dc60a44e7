"""Caches parsed models in the state directory, since parsing a large one would be most of a start."""

import os
import pickle
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from rules import limits
from rules.load import load_model, resolve_model_path
from rules.model import Model


def load_cached_model(name: str, directory: Path) -> Model:
    """As `load_model`. A cached copy is used only for the same model text and the same parser."""
    text = _read_model_text(name)
    if text is None:
        return load_model(name)
    path = directory / f"model.{sha256(ascii(name).encode()).hexdigest()[:16]}"
    key = _get_parser_digest() + text
    with suppress(OSError), path.open("rb") as file:
        checksum, _, data = file.read().partition(b"\n")
        # Unpickling runs code, so a file that another user wrote is ignored.
        if os.fstat(file.fileno()).st_uid == os.geteuid() and checksum == _compute_checksum(key, data):
            cached: Model = pickle.loads(data)
            return cached
    model = load_model(name)
    if text == _read_model_text(name):  # it was not edited meanwhile
        with suppress(OSError):
            data = pickle.dumps(model)
            directory.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
            path.write_bytes(_compute_checksum(key, data) + b"\n" + data)
    return model


@cache
def _get_parser_digest() -> bytes:
    root = Path(__file__).parents[3] / "rules"
    digest = sha256()
    for source in sorted([*root.rglob("*.py"), *root.rglob("*.lark")]):
        digest.update(source.read_bytes())
    return digest.digest()


def _read_model_text(name: str) -> bytes | None:
    """Return None for a file that `load_model` may reject, or could not read a second time."""
    path = resolve_model_path(name)
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= limits.FILE_BYTES:
            return path.read_bytes()
    return None


def _compute_checksum(key: bytes, data: bytes) -> bytes:
    return sha256(key + data).hexdigest().encode()
