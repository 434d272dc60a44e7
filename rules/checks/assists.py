"""Checks of assist rules and learned needs."""

from pathlib import PurePath

from rules.checks.bodies import check_body_length, check_term
from rules.checks.checker import Checker
from rules.matching import build_order_pattern
from rules.syntax import nodes as s
from rules.syntax.printer import format_duration
from rules.syntax.source import suggest_name

_MAX_ORDERED_ACTIONS = 4
_MAX_RETRIES = 100
_MAX_PRIORITY = 1000
_ALLOWED_TERMS = (
    "an assist takes at most one intention, then fluents, `not`, `!=`, `time`, `need`, `next`, `skipped`, "
    "`requested`, `no action` and actions in order"
)


def check_assist(checker: Checker, assist: s.AssistRule) -> None:
    check_body_length(checker, assist.body)
    _check_options(checker, assist)
    sorts = [_check_assist_term(checker, term) for term in assist.body]
    checker.require(sorts.count("intention") <= 1, _ALLOWED_TERMS)
    checker.require(sorts.count("need") <= 1, "an assist takes one `need`")
    checker.require(
        "need" in sorts or assist.lead_time is None, "`lead_time` applies to a `need` condition; add one"
    )
    checker.require(
        "intention" in sorts or set(sorts).isdisjoint(s.ORDERS),
        "actions in order are read since an intention's onset; name the intention",
    )
    _check_action_order(checker, assist)
    for term in assist.body:
        if term.kind == "need":
            _check_need(checker, term, assist.lead_time or 0.0)
        elif term.kind == "skipped":
            action = term.atoms[0]
            checker.require(
                action.name in checker.model.planned_actions, f"no plan has the step {action.name}", action
            )
    binders = [atom for term in assist.body if not term.negated for atom in term.atoms]
    if requests := [s.Atom("requested", term.sides) for term in assist.body if term.kind == "requested"]:
        checker.require(len(requests) + sorts.count("need") == 1, "an assist takes one `requested` or `need`")
        checker.require(
            checker.model.learned_request is not None,
            "nothing infers `requested`; add the `learned request` statement of the handmethat pack",
        )
        binders += requests
    checker.require_bound(assist.head, binders, "a condition, outside `not`")
    checker.require_bound_inequalities(assist.body, binders)


def check_learned_need(checker: Checker, need: s.LearnedNeed) -> None:
    action = need.action
    checker.require_declaration(action, "action", bare=True)
    checker.require(
        bool(checker.model.symbols[action.name].types), f"{action.name} takes no object to fetch", action
    )
    checker.require_once(("learned need", action.name), f"the learned need of {action.name}")
    checker.require_duration(need.horizon, "within")
    checker.require_duration(need.lead_time, "lead_time", 0)
    _check_file_name(checker, need.file)


def check_learned_request(checker: Checker, request: s.LearnedRequest) -> None:
    checker.require_once(("learned request", ""), "the learned request")
    _check_file_name(checker, request.file)


def _check_file_name(checker: Checker, file: str) -> None:
    checker.require(PurePath(file).name == file, "name a file beside the rule file, without a directory")


def _check_assist_term(checker: Checker, term: s.Term) -> str:
    """Return the sort of the term's name, or else the term's kind."""
    check_term(checker, term)
    sort = checker.model.get_sort(term.atoms[0]) if term.kind in ("atom", "during") else term.kind
    is_valid = sort in ("fluent", "time", "unequal") or (
        sort in ("intention", "next", "need", "skipped", "requested", "inactivity") and not term.negated
    )
    first_atom = next(iter(term.atoms), None)
    checker.require(sort in s.ORDERS or (is_valid and len(term.atoms) < 2), _ALLOWED_TERMS, first_atom)
    checker.require_duration(term.duration, "for")
    checker.require(
        term.duration is None or sort in ("fluent", "intention", "time", "inactivity"),
        "`for` follows a fluent, an intention, a `time` or `no action`",
        first_atom,
    )
    return sort


def _check_options(checker: Checker, assist: s.AssistRule) -> None:
    checker.require_duration(assist.ttl, "ttl")
    checker.require_duration(assist.timeout, "timeout")
    checker.require_duration(assist.cooldown, "cooldown", 0)
    checker.require_duration(assist.lead_time, "lead_time", 0)
    checker.require_range(assist.retries, 0, _MAX_RETRIES, "retries")
    checker.require(float(assist.retries or 0).is_integer(), "retries must be a whole number")
    checker.require_range(assist.priority, 0, _MAX_PRIORITY, "priority")
    for atom in assist.using:
        hint = suggest_name(atom.name, checker.model.resources) or f"; add `resource {atom.name}.`"
        checker.require(atom.name in checker.model.resources, f"{atom.name} is not a resource{hint}", atom)
        checker.require(not atom.args, "a resource has no arguments", atom)


def _check_need(checker: Checker, term: s.Term, lead_time: float) -> None:
    action, horizon = term.atoms[0], term.seconds or 0.0
    checker.require(lead_time < horizon, "`lead_time` must be shorter than the `within` of the need", action)
    if action.name == checker.pending_need:
        return
    if learned := checker.model.learned_needs.get(action.name):
        window = (
            f"within {format_duration(learned.horizon)} and lead_time {format_duration(learned.lead_time)}"
        )
        checker.require(
            (horizon, lead_time) == (learned.horizon, learned.lead_time),
            f"the need of {action.name} was fitted for {window}; use these, or fit again",
            action,
        )
    else:
        checker.require(
            action.name in checker.model.planned_actions,
            f"nothing forecasts {action.name}; make it a step of a plan, or run `intentd fit --fetch {action.name}`",
            action,
        )


def _check_action_order(checker: Checker, assist: s.AssistRule) -> None:
    pattern = build_order_pattern(checker.model, assist.body)
    for atom in pattern.terms:
        checker.require_declaration(atom, "action")
    is_within_limit = len(pattern.terms) <= _MAX_ORDERED_ACTIONS
    checker.require(is_within_limit, f"an assist puts at most {_MAX_ORDERED_ACTIONS} actions in order")
    checker.require(not pattern.terms or pattern.can_match, "these events cannot all come before one another")
