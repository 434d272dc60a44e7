"""Initial values for fitting: parameters that a model omits are estimated from the data's rates and time scale."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from agent.learn.corpus import Episode, compute_median_gap
from agent.learn.result import round_significant
from rules import limits
from rules.events import get_effective_time
from rules.matching import build_pattern
from rules.model import DEFAULT_DECAY, Model
from rules.syntax import nodes as s

_INITIAL_COMPLETION = 0.9


def is_base_rate(statement: s.Statement) -> bool:
    if not isinstance(statement, s.Rule):
        return False
    return statement.effect == "add" and not statement.body and all(a == s.ANY for a in statement.head.args)


def get_observed_interval(episode: Episode) -> tuple[float, float]:
    return episode.window or (get_effective_time(episode.actions[0]), get_effective_time(episode.actions[-1]))


def replace_setting(model: Model, name: str, value: float) -> Model:
    statements = list(model.statements)
    for i, statement in enumerate(statements):
        if isinstance(statement, s.Setting) and statement.name == name:
            statements[i] = replace(statement, value=value)
            break
    else:
        statements.insert(_find_declarations_end(statements), s.Setting(name, value))
    return Model(statements, model.source)


def initialize_parameters(model: Model, episodes: Sequence[Episode]) -> Model:
    initializer = _Initializer(model, episodes)
    statements = [
        part for statement in model.statements for part in initializer.initialize_statement(statement)
    ]
    with_base_rate = {rule.head.name for rule in model.get_statements(s.Rule) if is_base_rate(rule)}
    omitted = [
        name for name in model.get_names("action", "intention", "mental") if name not in with_base_rate
    ]
    index = max(
        (i + 1 for i, x in enumerate(statements) if is_base_rate(x)),
        default=_find_declarations_end(statements),
    )
    statements[index:index] = [
        s.Rule("add", s.Atom(name), weight=initializer.estimate_base_rate(name)) for name in omitted
    ]
    return Model(statements, model.source)


def _find_declarations_end(statements: list[s.Statement]) -> int:
    leading = (s.Declaration, s.Setting, s.Kinds)
    return next((i for i, x in enumerate(statements) if not isinstance(x, leading)), len(statements))


class _Initializer:
    def __init__(self, model: Model, episodes: Sequence[Episode]) -> None:
        self.model = model
        self.counts = Counter(action.action for episode in episodes for action in episode.actions)
        self.seconds = sum(end - start for start, end in map(get_observed_interval, episodes)) or 1.0
        self.gap = compute_median_gap(episodes)
        rule_heads = [
            rule.head
            for rule in model.get_statements(s.Rule)
            if rule.effect == "add" and not is_base_rate(rule)
        ]
        rule_heads += [
            atom for plan in model.get_statements(s.Plan) for atom in s.list_step_atoms(plan.steps)
        ]
        self.rule_counts = Counter(atom.name for atom in rule_heads)

    def estimate_rate(self, name: str) -> float:
        if self.model.symbols[name].sort == "action":
            return (self.counts[name] + 0.5) / self.seconds
        return (self.counts.total() + 0.5) / self.seconds / len(self.model.get_names("action"))

    def estimate_base_rate(self, name: str) -> float:
        """Split the event's rate equally between its base rate and its rules."""
        if self.model.symbols[name].sort == "intention":
            return self.model.get_default_base_rate(name)
        return round_significant(self.estimate_rate(name) / (1 + self.rule_counts[name]))

    def initialize_statement(self, statement: s.Statement) -> list[s.Statement]:
        match statement:
            case s.Declaration("intention", atoms):
                lasts = self.model.symbols[atoms[0].name].lasts
                first = replace(statement, atoms=atoms[:1], lasts=lasts)
                return [first, *(replace(first, atoms=(a,), heading="", note="") for a in atoms[1:])]
            case s.Rule() if self.model.is_counted(statement):
                return [statement if statement.frozen else self._initialize_counted_rule(statement)]
            case s.Rule(weight=None, frozen=False) if is_base_rate(statement):
                return [replace(statement, weight=self.estimate_base_rate(statement.head.name))]
            case s.Completion(weight=None, frozen=False):
                return [replace(statement, weight=_INITIAL_COMPLETION)]
            case s.Rule() | s.Plan():
                # Frozen ones too: the default weight depends on `lasts`, which is fitted.
                return [replace(statement, weight=self.model.get_weight(statement))]
        return [statement]

    def _initialize_counted_rule(self, rule: s.Rule) -> s.Rule:
        if rule.weight is not None:
            return replace(rule, decay=rule.decay or DEFAULT_DECAY)
        decay = rule.decay or max(round_significant(1.5 * self.gap), limits.MIN_SECONDS)
        matches = 1.0
        for atom in build_pattern(self.model, rule).terms:
            matches *= self.estimate_rate(atom.name) * decay
        return replace(
            rule,
            weight=round_significant(min(self.estimate_base_rate(rule.head.name) / matches, 1 / decay)),
            decay=decay,
        )
