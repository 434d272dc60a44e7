"""Adds a learned need, and the assist that acts on it, to a fitted model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agent.learn.corpus import Episode
from agent.learn.needs import fit_needs
from agent.learn.sections import FETCH_TITLE
from agent.mind.filter.encoding import EventEncoder
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.load import build_model
from rules.model import Model, compute_hash
from rules.syntax import nodes as s
from rules.syntax.source import suggest_name


class FetchRequest(NamedTuple):
    """A duration that is None comes from the model's own `need` rule, or else from the data."""

    action: str
    lead_time: float | None = None
    horizon: float | None = None


class NeedStatements(NamedTuple):
    """A given model's learned needs and the assists that read them, which the other learners must not see."""

    statements: Sequence[s.Statement] = ()
    weight_files: Mapping[str, bytes] = frozendict()


def check_fetch_action(action: str, episodes: Sequence[Episode]) -> None:
    candidates = {event.action for episode in episodes for event in episode.actions if event.args}
    if action not in candidates:
        hint = suggest_name(action, sorted(candidates))
        raise UserError(f"--fetch needs an action with an argument, and {action} cannot be used{hint}")


def split_need_statements(given: Model, request: FetchRequest | None) -> tuple[Model, NeedStatements]:
    """Return `given` without the statements about learned needs, and those statements."""
    actions = {*given.learned_needs, *([request.action] if request else [])}
    others: list[s.Statement] = []
    selected: list[s.Statement] = []
    for statement in given.statements:
        if request and _is_next_action_fetch(statement, request.action):
            continue
        is_selected = (
            isinstance(statement, s.LearnedNeed | s.LearnedRequest)
            or any(_find_need_term(statement, x) for x in actions)
            or (isinstance(statement, s.AssistRule) and any(x.kind == "requested" for x in statement.body))
        )
        (selected if is_selected else others).append(statement)
    if len(others) == len(given.statements):
        return given, NeedStatements()
    return build_model(others, given.source), NeedStatements(selected, given.weight_files)


def add_learned_needs(
    model: Model,
    given: NeedStatements,
    episodes: Sequence[Episode],
    request: FetchRequest | None,
    output: Path,
) -> Model:
    """Add the `given` statements and fit `request`. The weight files are named after `output`, the rule file."""
    statements, weight_files = list(given.statements), dict(given.weight_files)
    if request:
        statements = _fit_request(model, statements, episodes, request, weight_files)
    renamed_files = {}
    for index, statement in enumerate(statements):
        if isinstance(statement, s.LearnedNeed):
            file = f"{output.resolve().stem}.{re.sub(r'\W', '_', statement.action.name)}.safetensors"
            renamed_files[file] = weight_files[statement.file]
            statements[index] = replace(statement, file=file)
        elif isinstance(statement, s.LearnedRequest):
            renamed_files[statement.file] = weight_files[statement.file]
    return build_model([*model.statements, *statements], weight_files=renamed_files) if statements else model


def _fit_request(
    model: Model,
    statements: list[s.Statement],
    episodes: Sequence[Episode],
    request: FetchRequest,
    weight_files: dict[str, bytes],
) -> list[s.Statement]:
    """Return `statements` with the new learned need, whose weights are added to `weight_files`."""
    action, lead_time, horizon = request
    rules = {
        x: term for x in statements if isinstance(x, s.AssistRule) and (term := _find_need_term(x, action))
    }
    for rule, term in rules.items():
        lead_time = rule.lead_time if lead_time is None else lead_time
        horizon = term.seconds if horizon is None else horizon
    get_utc_offset = EventEncoder(compile_model(model)).get_utc_offset
    fitted = fit_needs(list(episodes), action, lead_time, horizon, get_utc_offset)
    data = weight_files[action] = fitted.to_bytes()
    previous = [x for x in statements if isinstance(x, s.LearnedNeed) and x.action.name == action]
    learned = s.LearnedNeed(
        s.Atom(action), fitted.horizon, fitted.lead_time, action, compute_hash(data), heading=FETCH_TITLE
    )
    if previous:
        learned = replace(
            learned, frozen=previous[0].frozen, heading=previous[0].heading, note=previous[0].note
        )
    result: list[s.Statement] = [learned]
    for statement in statements:
        if isinstance(statement, s.AssistRule) and (term := rules.get(statement)):
            body = tuple(replace(x, seconds=fitted.horizon) if x == term else x for x in statement.body)
            result.append(replace(statement, body=body, lead_time=fitted.lead_time))
        elif statement not in previous:
            result.append(statement)
    if not rules:
        term = s.Term(
            "need", (_build_fetched_atom(action, len(model.symbols[action].types)),), seconds=fitted.horizon
        )
        result.append(s.AssistRule(_FETCH_HEAD, (term,), lead_time=fitted.lead_time))
    return result


_FETCH_HEAD = s.Atom("fetch", (s.Variable("X"),))


def _build_fetched_atom(action: str, arity: int) -> s.Atom:
    return s.Atom(action, (*_FETCH_HEAD.args, *[s.ANY] * (arity - 1)))


def _find_need_term(statement: s.Statement, action: str) -> s.Term | None:
    terms = statement.body if isinstance(statement, s.AssistRule) else ()
    return next((term for term in terms if term.kind == "need" and term.atoms[0].name == action), None)


def _is_next_action_fetch(statement: s.Statement, action: str) -> bool:
    """Whether it is, unedited, the assist that `--fetch` wrote in release 0.2.0, which the learned need replaces."""
    match statement:
        case s.AssistRule(_, (s.Term("atom"), s.Term("next", (atom,))) as body) if not statement.note:
            is_generated = atom == _build_fetched_atom(action, len(atom.args)) and body[1].seconds is None
            return is_generated and statement == s.AssistRule(_FETCH_HEAD, body)
    return False
