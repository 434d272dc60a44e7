"""Saves and loads encoder weights as safetensors, bound to the rules that they were trained with."""

from hashlib import sha256
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from agent.learn.encoder import get_weights_path
from agent.learn.encoder.network import AttentionEncoder, select_device
from agent.output_files import write_outputs
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement

FORMAT = "1"
_REMEDY = "create it with intentd fit --encoder"


def _hash_rules(model: Model) -> str:
    """Exclude comments, layout and assists, since no belief depends on them."""
    texts = [
        format_statement(x)
        for x in model.statements
        if not isinstance(x, s.AssistRule | s.LearnedNeed | s.LearnedRequest)
    ]
    return sha256("\n".join(texts).encode()).hexdigest()


def serialize_encoder(encoder: AttentionEncoder, model: Model) -> bytes:
    metadata = {"intentd_encoder": FORMAT, "rules": _hash_rules(model), "causal": str(int(encoder.causal))}
    return save({name: x.cpu() for name, x in encoder.state_dict().items()}, metadata)


def save_encoder(encoder: AttentionEncoder, model: Model, rules_file: str | Path) -> Path:
    """Write the weights beside `rules_file` atomically, and return their path."""
    path = get_weights_path(rules_file)
    write_outputs({path: serialize_encoder(encoder, model)})
    return path


def load_encoder(model: Model, rules_file: str | Path) -> AttentionEncoder:
    path = get_weights_path(rules_file)
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("intentd_encoder", FORMAT) != FORMAT:
                raise UserError(
                    f"{path}: format {metadata['intentd_encoder']} needs a later intentd; upgrade"
                )
            if metadata.get("rules") != _hash_rules(model):
                raise UserError(f"{path}: not trained with the current {rules_file}; {_REMEDY}")
            encoder = AttentionEncoder(compile_model(model), causal=metadata.get("causal") == "1")
            encoder.load_state_dict({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or 'cannot be read'}; {_REMEDY}") from None
    except SafetensorError, RuntimeError:
        raise UserError(f"{path}: damaged, or not an encoder; {_REMEDY}") from None
    return encoder.to(select_device())
