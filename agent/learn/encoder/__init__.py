"""The attention encoder: a smoother that infers mental events from a whole recording.

Modules in dependency order: timeline, network; matches, windows, decoder and elbo, or imitation; training,
storage, smoothing and scoring. Call `require_torch` before importing any of them.
"""

from importlib.util import find_spec
from pathlib import Path

from rules.errors import UserError
from rules.load import is_pack


def require_torch() -> None:
    if not (find_spec("torch") and find_spec("safetensors")):
        raise UserError(
            "the encoder needs torch: install the learn extra, as in pip install 'intentd[learn]'"
        )


def get_weights_path(rules_file: str | Path) -> Path:
    """
    >>> get_weights_path("models/home.rules").as_posix()
    'models/home.safetensors'
    """
    return Path(str(rules_file).removesuffix(".rules") + ".safetensors")


def has_weights(model_name: str) -> bool:
    """Whether the model has an encoder file.

    A pack has none, even if the working directory has such a file.
    """
    return not is_pack(model_name) and get_weights_path(model_name).is_file()
