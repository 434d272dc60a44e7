"""Build validated models from files, packs, text or statements."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rules import limits
from rules.checks import check_model
from rules.errors import UserError
from rules.model import Model, compute_hash
from rules.syntax.factor_parser import parse_with_factor_cache
from rules.syntax.nodes import LearnedNeed, LearnedRequest, Statement
from rules.syntax.parser import parse_statements
from rules.syntax.source import RuleError, Source, suggest_name

_MAX_STATEMENT_ITEMS = 50_000
_PACK_DIRECTORY = Path(__file__).parent / "packs"
PACKS = tuple(sorted(path.stem for path in _PACK_DIRECTORY.glob("*.rules")))
_PACK_WEIGHT_FILES = frozenset(path.name for path in _PACK_DIRECTORY.glob("*.safetensors"))


def build_model(
    statements: Iterable[Statement],
    source: Source | None = None,
    weight_files: Mapping[str, bytes] = frozendict(),
) -> Model:
    return _add_pack_weights(check_model(Model(statements, source, weight_files)))


def parse_model(text: str, name: str = "model", pending_need: str | None = None) -> Model:
    """
    >>> parse_model("action wave, nod. 0.5 :: nod <- wave decay 2s.").get_names("action")
    ['wave', 'nod']
    """
    source = Source(name, text)
    _check_size(source)
    with suppress(RuleError):
        return _add_pack_weights(check_model(Model(parse_with_factor_cache(source), source), pending_need))
    # Parse again without the cache, which does not keep the atoms' locations for the error.
    return _add_pack_weights(check_model(Model(parse_statements(source), source), pending_need))


def _check_size(source: Source) -> None:
    """Reject an oversized model before parsing it, which costs far more time and memory than its text."""
    if len(source.text) > _MAX_STATEMENT_ITEMS:
        code = re.sub(r"#.*|'[^'\n]*+'", "", source.text)
        statements = re.split(r"\.(?![0-9])", code, maxsplit=limits.STATEMENTS + 1)
        if len(statements) > limits.STATEMENTS + 1:
            raise RuleError(f"{source.name}: at most {limits.STATEMENTS:,} statements in a model")
        if any(statement.count(",") > _MAX_STATEMENT_ITEMS for statement in statements):
            raise RuleError(f"{source.name}: a statement lists at most {_MAX_STATEMENT_ITEMS:,} items")


def is_pack(name: str) -> bool:
    """Return whether `name` refers to a bundled pack. A file of that name takes precedence; a directory does not."""
    return name in PACKS and (not os.path.lexists(name) or os.path.isdir(name))


def resolve_model_path(name: str) -> Path:
    return _PACK_DIRECTORY / f"{name}.rules" if is_pack(name) else Path(name)


def load_model(name: str, pending_need: str | None = None) -> Model:
    """Load the rule file at the path `name`, or else the bundled pack of that name.

    `pending_need` is an action whose need is about to be fitted, so that rules may use it already.
    """
    try:
        with resolve_model_path(name).open(encoding="utf-8-sig") as file:
            text = file.read(limits.FILE_BYTES + 1)
    except FileNotFoundError:
        hint = suggest_name(name, PACKS) or f"; give a .rules file or one of {', '.join(PACKS)}"
        raise UserError(f"{name}: no such model{hint}") from None
    except OSError as error:
        raise UserError(f"{name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{name}: not UTF-8 text; save it as UTF-8") from None
    if len(text) > limits.FILE_BYTES:
        raise UserError(f"{name}: a rule file holds at most {limits.FILE_BYTES:,} characters")
    model = parse_model(text, name, pending_need)
    statements: list[LearnedNeed | LearnedRequest] = [
        need for action, need in model.learned_needs.items() if action != pending_need
    ]
    if (request := model.learned_request) and request.file not in model.weight_files:
        statements.append(request)
    for statement in statements:
        path = resolve_model_path(name).resolve().with_name(statement.file)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise model.source.build_error(
                statement.location, f"{path}: {error.strerror}; copy it with the rule file"
            ) from None
        if (file_hash := compute_hash(data)) != statement.hash:
            message = f"{path} has the hash {file_hash}, so it belongs to another fit; copy both files, or fit again"
            raise model.source.build_error(statement.location, message)
        model.weight_files[statement.file] = data
    return model


def _add_pack_weights(model: Model) -> Model:
    """Add a pack's weights that `model` names with their hash, so that a copy of the pack's text is complete."""
    request = model.learned_request
    if request and request.file in _PACK_WEIGHT_FILES:
        data = (_PACK_DIRECTORY / request.file).read_bytes()
        if compute_hash(data) == request.hash:
            model.weight_files[request.file] = data
    return model
