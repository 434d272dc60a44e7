"""Checks of rules and their bodies."""

from rules import limits
from rules.checks.checker import Checker
from rules.syntax import nodes as s

_EVENT_SORTS = ("action", "mental", "intention")
_TERM_SORTS = {
    "during": ("intention",),
    "starting": ("intention",),
    "done": ("intention",),
    "last": ("action",),
    "earlier": ("action",),
    "next": ("action",),
    "need": ("action",),
    "skipped": ("action",),
    "atom": (*_EVENT_SORTS, "fluent"),
}


def check_body_length(checker: Checker, body: tuple[s.Term, ...]) -> None:
    length = sum(len(term.atoms) or 1 for term in body)
    checker.require(length <= limits.ATOMS, f"at most {limits.ATOMS} names in a body")


def check_term(checker: Checker, term: s.Term) -> None:
    for position, atom in enumerate(term.atoms):
        if term.kind == "during" and position:
            checker.require_declaration(atom, "action", bare=True)
        elif atom != s.ANY_ACTION or term.kind != "last":
            checker.require_declaration(
                atom, *_TERM_SORTS.get(term.kind, _EVENT_SORTS), bare=term.kind == "done"
            )
    checker.require_duration(term.seconds, "within", 0)
    checker.require_duration(term.soft, "soft")
    checker.require_range(term.actions, 1, limits.HISTORY - 1, "the number of actions")
    if term.minutes:
        start, stop = term.minutes
        valid = start < 1440 and stop <= 1440 and start != stop
        checker.require(valid, "give two different times from 00:00 to 24:00")
    checker.require(term.kind != "last" or set(term.atoms) != {s.ANY_ACTION}, "`last` must name an action")
    checker.require(
        not term.negated or term.kind != "last" or len(term.atoms) == 1, "`not last` takes one action"
    )


def check_rule(checker: Checker, rule: s.Rule) -> None:
    if checker.is_new(rule.effect, rule.head):
        _check_head(checker, rule.effect, rule.head)
    checker.require_range(rule.weight, 0, limits.WEIGHT, "the weight")
    checker.require_duration(rule.decay, "decay")
    if checker.is_new(rule.effect, rule.body):
        _check_body(checker, rule.effect, rule.body)
    for term in rule.body:
        if term.kind == "done":
            is_sole_term = rule.effect == "multiply" and len(rule.body) == 1 and not term.negated
            is_valid = is_sole_term and checker.model.get_sort(rule.head) == "intention"
            checker.require(
                is_valid, "`done` stands alone in a factor on an intention: x0.1 :: tea <- done tea"
            )
    if not rule.body and rule.effect == "add" and set(rule.head.args) <= {s.ANY}:
        checker.require_once(("base", rule.head.name), f"the base rate of {rule.head.name}")
    checker.require(
        rule.decay is None or checker.model.is_counted(rule), "only a rule that counts events decays"
    )
    if variables := rule.head.variables:
        binders = [atom for term in rule.body if not term.negated for atom in term.atoms]
        checker.require_bound(
            s.Atom(rule.head.name, tuple(variables), rule.head.location), binders, "the body, outside `not`"
        )


def _check_head(checker: Checker, effect: str, head: s.Atom) -> None:
    if effect == "hint":
        checker.require(
            checker.model.settings.focus == 1, "a hint weighs one intention against the rest; add `focus 1.`"
        )
    if effect not in ("hint", "end"):
        checker.require_declaration(head, *(("action",) if effect == "prefer" else _EVENT_SORTS))
    elif effect == "end" or head != s.NO_INTENTION:
        checker.require_declaration(head, "intention", bare=True)
    constrained = [arg for arg in head.args if arg != s.ANY]
    checker.require(effect != "prefer" or len(constrained) == 1, "`prefer` names exactly one argument")
    is_onset_factor = effect == "multiply" and checker.model.get_sort(head) == "intention"
    checker.require(
        not (is_onset_factor and constrained), "a factor on an intention takes no arguments", head
    )


def _check_body(checker: Checker, effect: str, body: tuple[s.Term, ...]) -> None:
    reads_latent_state = effect == "hint" and any(
        term.kind in ("during", "starting", "idle") for term in body
    )
    checker.require(
        not reads_latent_state, "a hint reads only what is observed: actions, fluents and the time"
    )
    check_body_length(checker, body)
    for term in body:
        check_term(checker, term)
        checker.require(term.kind != "next", "`next` is a condition of assists only")
        checker.require(term.kind != "unequal", "a rule cannot use `!=`; define a fluent with `holds when`")
        if checker.model.is_event(term):
            remedy = "use `last` or `earlier` for an action, `during` for an intention"
            first = next(iter(term.atoms), None)
            checker.require(effect == "add", f"only a counted rule counts events; {remedy}", first)
            checker.require(not term.negated, f"an event cannot be negated; {remedy}", first)
    variables = {v for term in body for atom in term.atoms for v in atom.variables}
    checker.require(len(variables) <= limits.VARIABLES, f"at most {limits.VARIABLES} variables in a rule")
