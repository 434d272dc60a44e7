"""Format statements as text that parses back to equal statements."""

import re
import textwrap
from collections.abc import Iterable

from rules.syntax import nodes as s
from rules.syntax.parser import get_keywords

_WIDTH = 110


def format_rule_file(statements: Iterable[s.Statement]) -> str:
    """Format a rule file, with each statement's heading above it and its note beside it."""
    lines: list[str] = []
    for statement in statements:
        if statement.heading:
            lines += ["", *(f"# {line}" for line in statement.heading.splitlines())]
        text = format_statement(statement)
        if len(text) > _WIDTH and "'" not in text:
            text = textwrap.fill(text, _WIDTH, subsequent_indent="    ", break_long_words=False,
                                 break_on_hyphens=False)  # fmt: skip
        lines.append(f"{text:<70}  # {' '.join(statement.note.split())}" if statement.note else text)
    return "\n".join(lines).lstrip("\n") + "\n"


def format_statement(statement: s.Statement) -> str:
    return _format_without_suffix(statement) + (" frozen." if getattr(statement, "frozen", False) else ".")


def _format_without_suffix(statement: s.Statement) -> str:
    match statement:
        case s.Declaration(sort, atoms, lasts, threshold):
            limit = "" if threshold is None else f" threshold {format_number(threshold)}"
            return f"{sort} {_format_atoms(atoms)}{_format_clause('lasts', lasts)}{limit}"
        case s.Kinds(name, kinds):
            return f"kind {_format_name(name)}: {', '.join(map(_format_constant, kinds))}"
        case s.Setting(name, str(value)):
            return f"{name} {_format_name(value)}"
        case s.Setting(name, (float() | int()) as number):
            return f"{name} {(format_duration if name in ('grid', 'resolution') else format_number)(number)}"
        case s.Noise(drop, confuse, false):
            return f"noise drop {format_number(drop)}, confuse {format_number(confuse)}, false {format_number(false)}"
        case s.Exclusive(intentions):
            return f"exclusive {_format_atoms(intentions)}"
        case s.Rule(effect, head, body, weight, decay):
            keyword = f"{effect} " if effect in ("prefer", "hint") else ""
            prefix = keyword + _format_weight(weight, "" if effect == "add" else "x")
            head_text = "idle" if head == s.NO_INTENTION else format_atom(head)
            if effect == "end":
                head_text = f"ending {head_text}"
            return f"{prefix}{head_text}{' <- ' if body else ''}{format_body(body)}{_format_clause('decay', decay)}"
        case s.Plan(head, steps, weight):
            return f"{_format_weight(weight)}plan {format_atom(head)}: {_format_steps(steps, ())}"
        case s.Completion(action, intention, weight):
            return f"{_format_weight(weight)}{format_atom(action)} completes {format_atom(intention)}"
        case s.Tempo(scope, subject, factors, edges):
            prefix = (
                "" if scope == "always" else f" {scope} {format_atom(subject)}" if subject else f" {scope}"
            )
            pieces = zip(factors, (*edges, None), strict=True)
            return f"tempo{prefix}: " + ", ".join(
                f"x{format_number(f)}{_format_clause('until', e)}" for f, e in pieces
            )
        case s.Effect(action, initiates, fluent, weight, body, actor):
            cause = format_atom(action) + ("" if actor == s.ANY else f" by {_format_argument(actor)}")
            change = f"{'initiates' if initiates else 'terminates'} {format_atom(fluent)}"
            return f"{_format_weight(weight)}{cause} {change}{' when ' if body else ''}{format_body(body)}"
        case s.Derived(fluent, body):
            return f"{format_atom(fluent)} holds when {format_body(body)}"
        case s.Unique(fluents):
            return f"unique {_format_atoms(fluents)}"
        case s.Shared(fluents):
            return f"shared {_format_atoms(fluents)}"
        case s.Resources(names):
            return f"resource {_format_atoms(names)}"
        case s.Initially(fluent, weight):
            return f"{_format_weight(weight)}initially {format_atom(fluent)}"
        case s.SignalFluent(fluent, start, stop):
            until = f" until {_format_comparison(stop)}" if stop else ""
            return f"fluent {format_atom(fluent)} when {_format_comparison(start)}{until}"
        case s.AssistRule(head, body):
            return f"assist {format_atom(head)} when {format_body(body)}{_format_assist_options(statement)}"
        case s.LearnedNeed(action, horizon, lead_time, file, digest):
            window = _format_clause("within", horizon) + _format_clause("lead_time", lead_time)
            return f"learned need {format_atom(action)}{window} from {_format_name(file)} hash {_format_name(digest)}"
        case s.LearnedRequest(file, digest):
            return f"learned request from {_format_name(file)} hash {_format_name(digest)}"
        case s.Spatial(relation, edge, soft, within):
            parts = {" ": edge, " soft ": soft, " within ": within}
            kernel = "".join(f"{keyword}{format_number(x[0])}{x[1]}" for keyword, x in parts.items() if x)
            return f"spatial {format_atom(relation)}{kernel}"
        case s.Landmark(name, point):
            return f"landmark {_format_name(name)}: {_format_point(point)}"
        case s.Zone(name, corners):
            return f"zone {_format_name(name)}: {', '.join(map(_format_point, corners))}"
        case s.Onset(relation, action):
            return f"{format_atom(relation)} performs {format_atom(action)}"
    raise TypeError(statement)


def _format_assist_options(rule: s.AssistRule) -> str:
    text = f" using {_format_atoms(rule.using)}" if rule.using else ""
    for name in ("lead_time", "ttl", "cooldown", "timeout"):
        text += _format_clause(name, getattr(rule, name))
    for name in ("retries", "priority"):
        if (number := getattr(rule, name)) is not None:
            text += f" {name} {format_number(number)}"
    return text


def _format_point(point: s.Point) -> str:
    return f"({', '.join(map(format_number, point))})"


def format_body(body: Iterable[s.Term]) -> str:
    return ", ".join(
        ("not " if term.negated else "") + _format_term(term) + _format_clause("for", term.duration)
        for term in body
    )


def _format_term(term: s.Term) -> str:
    atoms = [format_atom(atom) for atom in term.atoms]
    within = (
        _format_clause("within", term.seconds) if term.actions is None else f" within {term.actions} actions"
    )
    if term.kind == "inactivity":
        return "no action"
    if term.kind == "requested":
        return "requested {} from {} at {}".format(*map(_format_argument, term.sides))
    if term.sides:
        return " != ".join(map(_format_argument, term.sides))
    if term.minutes:
        return "time " + " to ".join(f"{minute // 60:02}:{minute % 60:02}" for minute in term.minutes)
    if term.kind in ("atom", "within", "then", "before", "after", "equal"):
        return (f" {term.kind} ".join(atoms) + within + _format_clause("soft", term.soft)).strip()
    return f"{term.kind} {(' after ' if term.kind == 'during' else ' then ').join(atoms)}".strip() + within


def _format_steps(steps: s.Steps, bracketed: tuple[str, ...]) -> str:
    if steps.atom:
        return _format_weight(steps.weight) + format_atom(steps.atom)
    if steps.kind == "any_order":
        return "{" + ", ".join(_format_steps(part, ("order",)) for part in steps.parts) + "}"
    if steps.kind == "order":
        text = ", ".join(_format_steps(part, ("order",)) for part in steps.parts)
    elif steps.kind == "choice":
        text = " | ".join(_format_steps(part, ("order", "choice")) for part in steps.parts)
    else:
        text = _format_steps(steps.parts[0], ("order", "choice", "?", "+", "*")) + steps.kind
    return f"({text})" if steps.kind in bracketed else text


def _format_comparison(comparison: s.Comparison) -> str:
    value = f"{comparison.operator} {format_number(comparison.value)}{comparison.unit}"
    return f"{format_signal(comparison.signal)} {value}{_format_clause('for', comparison.seconds)}"


def format_signal(signal: str | s.Slope | s.Share) -> str:
    if isinstance(signal, str):
        return _format_name(signal)
    window = _format_clause("over", signal.seconds)
    if isinstance(signal, s.Slope):
        return f"abs_slope({_format_name(signal.signal)}{window})"
    return f"share({', '.join(map(_format_comparison, signal.conditions))}{window})"


def format_atom(atom: s.Atom) -> str:
    if atom == s.ANY_ACTION:
        return "_"
    args = ", ".join(map(_format_argument, atom.args))
    return f"{_format_name(atom.name)}({args})" if args else _format_name(atom.name)


def _format_atoms(atoms: Iterable[s.Atom]) -> str:
    return ", ".join(map(format_atom, atoms))


def _format_argument(arg: s.Argument) -> str:
    return arg.name if isinstance(arg, s.Variable) else _format_constant(arg)


def _format_constant(name: str) -> str:
    return name if re.fullmatch(r"[^\W\dA-Z_]\w*", name) else "'" + name.replace("'", "''") + "'"


def _format_name(name: str) -> str:
    return f"'{name}'" if name in get_keywords() else _format_constant(name)


def format_number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def format_duration(seconds: float) -> str:
    """
    >>> [format_duration(seconds) for seconds in (0.25, 90, 120)]
    ['250ms', '90s', '2min']
    """
    for unit in ("d", "h", "min"):
        if 0 < seconds < 1e15 and seconds % s.SECONDS[unit] == 0:
            return format_number(seconds / s.SECONDS[unit]) + unit
    if 0 < seconds < 1 and round(seconds * 1000) / 1000 == seconds:
        return f"{round(seconds * 1000)}ms"
    return format_number(seconds) + "s"


def _format_clause(keyword: str, seconds: float | None) -> str:
    return "" if seconds is None else f" {keyword} {format_duration(seconds)}"


def _format_weight(weight: float | None, prefix: str = "") -> str:
    return "" if weight is None else f"{prefix}{format_number(weight)} :: "
