"""The summary of a model that `intentd check` prints."""

import textwrap
from collections import Counter

from rules.checks.notices import list_notices
from rules.compiler.program import compile_model
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.printer import format_duration, format_statement


def describe_model(model: Model) -> str:
    """Return a summary of `model`. Raise RuleError if it does not compile."""
    compile_model(model)
    rules = model.get_statements(s.Rule)
    counts = Counter(_classify_rule(model, rule) for rule in rules)
    for kind, label in (
        (s.Plan, "plan"),
        (s.Completion, "completion"),
        (s.Tempo, "tempo"),
        (s.Effect, "effect"),
        (s.Derived, "derivation"),
    ):
        counts[label] = len(model.get_statements(kind))
    settings = [format_statement(x)[:-1] for x in model.statements if isinstance(x, s.Setting | s.Noise)]
    lines = [
        f"{model.source.name}: valid",
        _format_list("actions", model.get_names("action")),
        _format_list("mental events", model.get_names("mental")),
        _format_list("fluents", model.get_names("fluent")),
        _format_list(
            "unique",
            [format_statement(x).removeprefix("unique ")[:-1] for x in model.get_statements(s.Unique)],
        ),
        _format_list("shared", [atom.name for x in model.get_statements(s.Shared) for atom in x.fluents]),
        _format_list("resources", model.resources),
        _format_list("rules", [f"{count} {label}" for label, count in counts.items() if count]),
        _format_list("settings", settings),
        *(_describe_intention(model, name) for name in model.get_names("intention")),
        *map(format_statement, _list_assists_without_intention(model)),
        *(f"{model.source.name}:{line}: notice: {text}" for line, text in list_notices(model)),
    ]
    return "\n".join(filter(None, lines))


def _list_assists_without_intention(model: Model) -> list[s.AssistRule]:
    intentions = set(model.get_names("intention"))
    return [
        rule
        for rule in model.get_statements(s.AssistRule)
        if intentions.isdisjoint(atom.name for term in rule.body for atom in term.atoms)
    ]


def _format_list(label: str, items: list[str]) -> str:
    return textwrap.fill(f"{label}: {', '.join(items)}", 100, subsequent_indent="  ") if items else ""


def _classify_rule(model: Model, rule: s.Rule) -> str:
    if rule.effect != "add":
        return {"multiply": "factor", "prefer": "preference", "hint": "hint", "end": "ending"}[rule.effect]
    if any(term.soft for term in rule.body):
        return "counted with soft times"
    return "counted" if model.is_counted(rule) else "rate"


def _describe_intention(model: Model, name: str) -> str:
    symbol = model.symbols[name]
    conditioned_rules = [
        rule
        for rule in model.get_statements(s.Rule)
        if any(a.name == name for term in rule.body for a in term.atoms)
    ]
    plans = [plan for plan in model.get_statements(s.Plan) if plan.head.name == name]
    onset_rules = [rule for rule in model.get_statements(s.Rule) if rule.head.name == name and rule.body]
    lines = [
        f"intention {name}: lasts {format_duration(symbol.lasts)}, starts at {symbol.threshold:g}, "
        f"in {len(conditioned_rules) + len(onset_rules)} rules"
    ]
    strongest_factors = sorted(
        (rule for rule in conditioned_rules if rule.effect != "add"), key=model.get_weight, reverse=True
    )[:3]
    assists = [
        x for x in model.get_statements(s.AssistRule) if any(a.name == name for t in x.body for a in t.atoms)
    ]
    listed: list[s.Statement] = [*plans, *strongest_factors, *assists]
    lines += [textwrap.shorten(format_statement(x), 98, placeholder=" ...") for x in listed]
    if not (plans or conditioned_rules or onset_rules):
        lines.append("nothing is evidence of it: give it a plan or a rule")
    return "\n  ".join(lines)
