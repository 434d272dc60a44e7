"""Tells the statements that a person wrote from learned ones, so that a refit keeps or reports each of them.

A learned statement's note has a checksum of its text, so one that was added or changed has no valid checksum.
"""

import re
from binascii import crc_hqx
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from agent.learn.sections import GENERATED_HEADING, get_section_title, strip_titles
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement

# Fitting only the weights costs a pass over the data per rule, so a model with more rules is learned afresh.
MAX_WEIGHTED_RULES = 400
# The note on a `hypotheses` setting that `fit` chose. It repeats the value, which makes an edit detectable.
HYPOTHESES_NOTE = "fit found {:g} to be enough"
LEARNED_SETTINGS = ("pace", "trust", "hints")
STRUCTURAL_SETTINGS = ("grid", "resolution", "focus")

_SUPPORT = re.compile(r"\d+ of \d+|\d+ times")
_CHECKSUM_NOTE = re.compile(rf"(?:(?:{_SUPPORT.pattern}) )?\[fit ([0-9a-f]{{4}})\]")
_MAX_LISTED = 20


class Authorship(NamedTuple):
    """A model's statements by origin, without the comments that `fit` wrote, and one intention per declaration."""

    authored: list[s.Statement]
    learned: list[s.Statement]
    is_inferred: bool = False  # the model is a fitted file without checksums

    @property
    def retained(self) -> list[s.Statement]:
        """The authored statements that may stay. Too many rules would count twice, on top of learned ones."""
        if sum(isinstance(x, s.Rule) and not x.frozen for x in self.authored) <= MAX_WEIGHTED_RULES:
            return self.authored
        return [x for x in self.authored if not _is_learnable(x)]

    def list_warnings(self, relearned: Model) -> list[str]:
        retained = set(self.retained)
        warnings = describe_dropped_statements(
            self.retained, relearned, [x for x in self.authored if x not in retained]
        )
        if self.is_inferred:
            warnings.append(
                "the given model has no checksums, so an edit that looks like a learned statement, "
                "such as a changed number without a comment, was replaced"
            )
        return warnings


def split_by_author(model: Model) -> Authorship:
    has_checksums = any(_CHECKSUM_NOTE.search(x.note) for x in model.statements)
    intentions, title = set(model.get_names("intention")), ""
    authored, learned = list[s.Statement](), list[s.Statement]()
    for statement in model.statements:
        if _is_selected_limit(statement):
            learned.append(replace(strip_titles(statement), note=""))
            continue
        if heading := GENERATED_HEADING.search(statement.heading):
            title = heading[1]
        if not _is_learnable(statement):
            is_learned = False
        elif has_checksums:
            is_learned = _compute_checksum(statement) in _CHECKSUM_NOTE.findall(statement.note)
        elif statement.note:
            is_learned = bool(title and _SUPPORT.fullmatch(statement.note))
        else:
            is_learned = title.startswith(get_section_title(statement, intentions)) and _is_unannotated(
                statement
            )
        note = "" if is_learned and not has_checksums else _CHECKSUM_NOTE.sub("", statement.note).strip(" ,;")
        parts = _split_declaration(replace(strip_titles(statement), note=note))
        (learned if is_learned else authored).extend(parts)
    return Authorship(authored, learned, is_inferred=bool(title) and not has_checksums)


def add_checksums(model: Model, authored: Iterable[s.Statement]) -> Model:
    """Mark the learned statements, if `model` is large enough for a refit to replace them."""
    if len(model.get_statements(s.Rule)) <= MAX_WEIGHTED_RULES:
        return model
    unmarked = set(authored)
    return Model(
        replace(x, note=f"{x.note} [fit {_compute_checksum(x)}]".lstrip())
        if _is_learnable(x) and x not in unmarked
        else x
        for x in model.statements
    )


def describe_dropped_statements(
    authored: Iterable[s.Statement], model: Model, replaced: Iterable[s.Statement] = ()
) -> list[str]:
    """Name each of `authored` that `model` lacks even with other fitted parameters, and each of `replaced`."""
    subjects = {get_subject(x) for x in model.statements}

    def is_present(statement: s.Statement) -> bool:
        if isinstance(statement, s.Declaration):
            return all(
                x.name in model.symbols and model.symbols[x.name].types == x.args for x in statement.atoms
            )
        return get_subject(statement) in subjects

    dropped = [x for x in authored if not is_present(x)] + list(replaced)
    warnings = [f"not kept as written: {format_statement(x)}" for x in dropped[:_MAX_LISTED]]
    if len(dropped) > _MAX_LISTED:
        warnings.append(f"not kept as written: {len(dropped) - _MAX_LISTED:,} more statements")
    return warnings


def get_subject(statement: s.Statement) -> object:
    """Return a key that is equal for two statements that differ only in their fitted parameters."""
    match statement:
        case s.Rule("add", head, ()) if set(head.args) <= {s.ANY}:
            return "base rate", head.name
        case s.Rule(effect, head, body):
            return effect, head, tuple(replace(x, seconds=None, soft=None) if x.soft else x for x in body)
        case s.Plan(atom) | s.Spatial(atom):
            return type(statement), atom.name
        case s.Completion(action, intention):
            return s.Completion, action.name, intention.name
        case s.Tempo(scope, subject):
            return s.Tempo, scope, subject
        case s.Setting(name) if name not in STRUCTURAL_SETTINGS:
            return s.Setting, name
        case s.Kinds(name):
            return s.Kinds, name
        case s.Noise():
            return s.Noise
    return statement


def _is_learnable(statement: s.Statement) -> bool:
    """Whether learning afresh writes statements of this form."""
    match statement:
        case s.Rule() | s.Plan() | s.Completion():
            return not statement.frozen
        case s.Setting(name):
            return name in LEARNED_SETTINGS + STRUCTURAL_SETTINGS
        case s.Declaration("intention") | s.Tempo() | s.Noise():
            return True
    return False


def _is_unannotated(statement: s.Statement) -> bool:
    """Whether `fit` writes this learnable statement without a support note."""
    match statement:
        case s.Rule(body=body):
            return all(term.kind == "done" for term in body)
        case s.Completion(action):
            return action == s.ANY_ACTION
        case s.Noise(drop=drop, false=false):
            return not (drop or false)
    return True


def _is_selected_limit(statement: s.Statement) -> bool:
    match statement:
        case s.Setting("hypotheses", value):
            return statement.note == HYPOTHESES_NOTE.format(value)
    return False


def _compute_checksum(statement: s.Statement) -> str:
    return f"{crc_hqx(format_statement(statement).encode(), 0):04x}"


def _split_declaration(statement: s.Statement) -> Iterator[s.Statement]:
    if isinstance(statement, s.Declaration) and statement.sort == "intention":
        yield replace(statement, atoms=statement.atoms[:1])
        yield from (replace(statement, atoms=(atom,), heading="", note="") for atom in statement.atoms[1:])
    else:
        yield statement
