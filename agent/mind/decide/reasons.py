"""Why an intention is believed: the rules that explained recent actions, and those that raised it."""

from collections import defaultdict
from functools import cache
from itertools import islice
from math import inf

from msgspec import Struct

from agent.mind.messages import Evidence, Reason
from agent.mind.state.event_log import EventLog
from rules.events import Action, format_ground_atom
from rules.limits import HISTORY
from rules.model import DEFAULT_DECAY, Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_statement
from rules.unify import match_atom
from rules.world.state import World

_MAX_CITED = 8
_MAX_DECAY_TIMES = 5  # an event this many decay times old no longer counts
_MAX_EXCITING_RULES = 8  # for each intention, the strongest

type TimedAction = tuple[float, Action]


class ActionQuery(Struct, frozen=True):
    """An action that a rule mentions, and the range in which to search for it."""

    atom: s.Atom
    indices: slice  # among the actions before the onset
    max_age: float = inf  # seconds before the onset
    within: float = inf  # seconds before the last action


class ExcitingRule(Struct, frozen=True):
    index: int  # of its statement
    queries: list[ActionQuery]
    action_names: frozenset[str]  # of the queries


class ReasonIndex:
    """Indexes a model's rules by the intention that they can explain."""

    def __init__(self, model: Model) -> None:
        # The onset is a mean over hypotheses, so it can fall just after the first step.
        self._onset_tolerance = 1e-3 + model.settings.grid * (not model.settings.pace)
        self._is_factorized = bool(model.settings.pace)
        self._format_rule = cache(lambda index: format_statement(model.statements[index]))
        self._exciting_rules: dict[str, list[ExcitingRule]] = defaultdict(list)
        self._fluent_rules: dict[str, list[tuple[int, s.Rule]]] = defaultdict(
            list
        )  # whose bodies have only fluents
        self._fallback_rules: dict[str, int] = {}
        intentions = set(model.get_names("intention"))
        rules = [
            (n, x)
            for n, x in enumerate(model.statements)
            if isinstance(x, s.Rule) and x.head.name in intentions
        ]
        for index, rule in sorted(rules, key=lambda pair: -model.get_weight(pair[1])):
            if rule.effect == "add" or (rule.effect != "end" and model.get_weight(rule) > 1):
                self._fallback_rules[rule.head.name] = index
                if rule.body and all(t.kind == "atom" and not model.is_event(t) for t in rule.body):
                    self._fluent_rules[rule.head.name].append((index, rule))
                queries = _build_queries(model, rule)
                if (
                    queries
                    and rule.effect != "hint"
                    and len(self._exciting_rules[rule.head.name]) < _MAX_EXCITING_RULES
                ):
                    action_names = frozenset(query.atom.name for query in queries)
                    self._exciting_rules[rule.head.name].append(ExcitingRule(index, queries, action_names))

    def explain_intention(
        self, name: str, intention: int, since: float, log: EventLog, world: World
    ) -> list[Reason]:
        cited: dict[int, list[Evidence]] = {}
        latest = None
        for entry in reversed(log):
            if (credit := entry.credit) and isinstance(action := entry.event, Action):
                t = entry.t
                if latest and t < since - self._onset_tolerance:
                    break
                latest = latest or (t, action)
                if credit[intention] >= 0:
                    cited.setdefault(credit[intention], []).insert(0, _build_evidence(t, action))
        reasons = [
            Reason(self._format_rule(index), events[-_MAX_CITED:])
            for index, events in reversed(cited.items())
        ]
        if name in self._exciting_rules:
            end = since - 1e-3 if self._is_factorized else since + self._onset_tolerance
            before = [
                (entry.t, entry.event)
                for entry in islice(reversed(log), 4 * _MAX_CITED)
                if entry.t < end and entry.credit and isinstance(entry.event, Action)
            ][::-1]
            action_names = {action.action for _, action in before}
            reasons[:0] = [
                Reason(self._format_rule(rule.index), events)
                for rule in self._exciting_rules[name]
                if rule.action_names <= action_names and (events := _find_causes(rule.queries, since, before))
            ]
        if not reasons and name in self._fallback_rules:
            holding = [
                index for index, rule in self._fluent_rules.get(name, ()) if _is_body_true(rule, world)
            ]
            events = [_build_evidence(*latest)] if latest else []
            reasons = [
                Reason(self._format_rule(index), events) for index in holding or [self._fallback_rules[name]]
            ]
        return reasons[-_MAX_CITED:]


def _is_body_true(rule: s.Rule, world: World) -> bool:
    return all(
        any(p >= 0.5 for _, p, _ in world.find_matches(t.atoms[0], {})) != t.negated for t in rule.body
    )


def _build_queries(model: Model, rule: s.Rule) -> list[ActionQuery]:
    queries = []
    for term in (term for term in rule.body if not term.negated):
        for offset, atom in enumerate(reversed(term.atoms)):
            if atom == s.ANY_ACTION or model.get_sort(atom) != "action":
                continue
            if model.is_event(term):
                queries.append(
                    ActionQuery(atom, slice(None), _MAX_DECAY_TIMES * (rule.decay or DEFAULT_DECAY))
                )
            elif not model.settings.pace:
                # The onset is only known to within a cell, so which action was the last is not.
                window_length = len(term.atoms) if term.kind == "last" else 1 + (term.actions or HISTORY)
                queries.append(ActionQuery(atom, slice(-window_length, None)))
            elif term.kind == "earlier":
                within = inf if term.seconds is None else term.seconds
                queries.append(ActionQuery(atom, slice(-1 - (term.actions or HISTORY), -1), within=within))
            else:
                queries.append(ActionQuery(atom, slice(-1 - offset, -offset or None)))
    return queries


def _find_causes(queries: list[ActionQuery], since: float, before: list[TimedAction]) -> list[Evidence]:
    """Return the actions before the onset that match `queries`; none if any query has no match."""
    found: set[int] = set()
    for query in queries:
        atom, earliest = query.atom, max(since - query.max_age, before[-1][0] - query.within)
        has_match = False
        for index in reversed(range(len(before))[query.indices]):
            t, action = before[index]
            if t < earliest:
                break
            if action.action == atom.name and match_atom(atom, action.args, {}) is not None:
                found.add(index)
                has_match = True
        if not has_match:
            return []
    return [_build_evidence(*before[index]) for index in sorted(found)[-_MAX_CITED:]]


def _build_evidence(t: float, action: Action) -> Evidence:
    return Evidence(t, format_ground_atom(action.action, action.args), action.id)
