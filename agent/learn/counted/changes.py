"""Candidate rule changes for a model with latent events, priced on histories sampled from its posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from agent.learn.counted.bodies import (
    Body,
    build_terms,
    extract_body,
    is_expressible,
    list_neighbours,
    list_short_bodies,
    list_soft_variants,
)
from agent.learn.counted.master import HeadEvents
from agent.learn.counted.observed import HeadSearch, build_initial_solution
from agent.learn.counted.timeline import EventTimeline
from agent.learn.weights.parameters import find_unused_mental_events, has_latent_term
from rules import limits
from rules.model import DEFAULT_DECAY, Model
from rules.syntax import nodes as s

_MAX_PRICED_RULES = 3
_MAX_PARTNERS = 3
_MAX_CHANGES = 80
_INITIAL_EVENT_FRACTION = 0.3


@dataclass(frozen=True)
class RuleChange:
    """Replaces the body of the rule at index `statement`, and multiplies its weight by `weight`.

    If `body` is None, the rule is removed. If `statement` is None, a rule is added.
    """

    head: str
    statement: int | None
    body: Body | None
    weight: float = 1.0
    decay: float | None = None

    def apply_to(self, model: Model) -> Model:
        statements = list(model.statements)
        if self.body is None:
            statements = [x for i, x in enumerate(statements) if i != self.statement]
        elif self.statement is None:
            head = s.Atom(self.head)
            statements.append(s.Rule("add", head, build_terms(self.body), self.weight, self.decay))
        elif isinstance(old := statements[self.statement], s.Rule):
            weight = min(self.weight * model.get_weight(old), limits.WEIGHT)
            statements[self.statement] = replace(old, body=build_terms(self.body), weight=weight)
        return Model(statements, model.source)


def propose_changes(model: Model, timeline: EventTimeline) -> list[RuleChange]:
    unused = find_unused_mental_events(model)
    heads = [HeadEvents(timeline, name) for name in timeline.names if name not in unused]
    searches = [HeadSearch(model, build_initial_solution(model, head)) for head in heads]
    present = {(rule.head.name, extract_body(model, rule)) for rule in model.get_statements(s.Rule)}
    changes: dict[tuple[str, int | None, Body | None], RuleChange] = {}
    proposers = _propose_priced_rules, _propose_edits, _propose_activations
    for change in chain.from_iterable(propose(model, x) for propose in proposers for x in searches):
        if change.body is None or (
            (change.head, change.body) not in present and _is_allowed(model, change.head, change.body)
        ):
            changes.setdefault((change.head, change.statement, change.body), change)
    return list(changes.values())


class ChangeStages(NamedTuple):
    """Changes in trial order: edits, added or removed rules, then those that make a mental event unused.

    A new rule on actions can mimic part of a mental event's effect, and would then mask the gain of the edit
    that explains all of it.
    """

    edits: list[RuleChange]
    rules: list[RuleChange]
    deactivations: list[RuleChange]


def group_into_stages(model: Model, changes: list[RuleChange]) -> ChangeStages:
    unused = find_unused_mental_events(model)
    stages = ChangeStages([], [], [])
    for change in changes:
        if find_unused_mental_events(change.apply_to(model)) - unused:
            stages.deactivations.append(change)
        elif change.statement is not None and change.body is not None:
            stages.edits.append(change)
        else:
            stages.rules.append(change)
    return ChangeStages(*(stage[:_MAX_CHANGES] for stage in stages))


def select_activations(model: Model, changes: list[RuleChange], name: str) -> list[RuleChange]:
    """Return the changes that activate the unused event `name` and make no other event unused."""
    rest = find_unused_mental_events(model) - {name}
    return [x for x in changes if find_unused_mental_events(x.apply_to(model)) <= rest][:_MAX_CHANGES]


def propose_softenings(model: Model, grid: float) -> list[RuleChange]:
    """Propose a soft variant of each hard order in use. Softness below `grid` would fit grid error."""
    unused, changes = find_unused_mental_events(model), []
    for i, rule in enumerate(model.statements):
        if isinstance(rule, s.Rule) and not rule.frozen and rule.head.name not in unused:
            body = extract_body(model, rule)
            others = list_soft_variants(body, rule.decay or DEFAULT_DECAY) if body and not body.soft else []
            floor = grid if has_latent_term(model, rule) else 0.0
            softer = (x._replace(soft=max(x.soft, floor)) for x in others if x._replace(soft=0.0) == body)
            changes += [RuleChange(rule.head.name, i, x) for x in dict.fromkeys(softer)]
    return changes


def _is_allowed(model: Model, head: str, body: Body) -> bool:
    """Allow at most one latent name in a rule, since more are rarely identifiable from actions."""
    latent_count = sum(model.symbols[name].sort != "action" for name in (head, *body.terms))
    return latent_count < 2 and not body.equal and is_expressible(model, body)


def _propose_priced_rules(model: Model, search: HeadSearch) -> Iterator[RuleChange]:
    priced_rules = [x for x in search.price_candidates() if _is_allowed(model, search.head.name, x.body)]
    for priced in priced_rules[:_MAX_PRICED_RULES]:
        # Sampled histories overestimate the curvature, so the priced step is too short.
        yield RuleChange(search.head.name, None, priced.body, 2 * priced.weight, priced.decay)
        if priced.parent is not None:
            yield _replace_body(search, priced.parent, priced.body)


def _propose_edits(model: Model, search: HeadSearch) -> Iterator[RuleChange]:
    """Propose all small edits, since sampled histories say nothing about an event that no rule uses."""
    actions = [name for name in search.partners if model.symbols[name].sort == "action"]
    names = actions[:_MAX_PARTNERS] + model.get_names("mental")
    for i in search.solution.free:
        column = search.solution.columns[i]
        if column.body:
            yield RuleChange(search.head.name, column.statement, None)
            others = list_neighbours(column.body, names, has_ties=False) + list_short_bodies(names, ())
            small = (body for body in others if len(body.terms) <= max(2, len(column.body.terms)))
            yield from (_replace_body(search, i, x) for x in small if _is_allowed(model, search.head.name, x))


def _propose_activations(model: Model, search: HeadSearch) -> Iterator[RuleChange]:
    head, decay = search.head, float(search.head.timeline.decays[1])
    for name in sorted(find_unused_mental_events(model)):
        matches = head.build_column(Body((name,)), decay).count[-1]
        if matches > 0:
            weight = _INITIAL_EVENT_FRACTION * search.solution.count_explained_events(0) / matches
            yield RuleChange(head.name, None, Body((name,)), weight, decay)


def _replace_body(search: HeadSearch, i: int, body: Body) -> RuleChange:
    """Return the change of column `i` to `body`, weighted to keep its expected event count."""
    old = search.solution.columns[i]
    matches = search.head.build_column(body, old.decay).count[-1]
    return RuleChange(search.head.name, old.statement, body, (old.count[-1] + 1) / (matches + 1))
