"""Parse text into statements. `rules.checks` does the semantic checks."""

import re
from dataclasses import replace
from functools import cache
from math import nan
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from rules.syntax import nodes as s
from rules.syntax.source import Source, suggest_name

MAX_NESTING = 16

_CONTEXTUAL_KEYWORDS = (
    "_NEED", "_SKIPPED", "_LEARNED", "_FROM", "_HASH", "LEAD_TIME", "TIMEOUT", "RETRIES", "PRIORITY", "WASTE_COST",
    "_SHARE", "_ABS_SLOPE", "_OVER",
)  # fmt: skip
_TOKEN_NAMES = {
    "NAME": "a name",
    "QUOTED": "a name",
    "VARIABLE": "a variable",
    "NUMBER": "a number",
    "QUANTITY": "a number",
    "DURATION": "a duration such as 1.5s",
    "FACTOR": "a factor such as x2",
    "RULE_FACTOR": "a factor such as x2",
    "CLOCK": "a time such as 07:30",
    "PERCENT": "a percentage such as 30%",
    "OPERATOR": "a comparison",
    "REPEAT": "?, + or *",
    "_NO_ACTION": "`no action`",
    **{name: f"`{name.lstrip('_').lower()}`" for name in _CONTEXTUAL_KEYWORDS},
    "$END": "the end of the file",
    "<END-OF-FILE>": "the end of the file",
}


class _RepeatedOptionError(Exception):
    pass


def _unquote_token(token: Token) -> str:
    return token[1:-1].replace("''", "'") if token.type == "QUOTED" else str(token)


def _get_location(token: Token) -> s.SourceLocation:
    return s.SourceLocation(token.line or 0, token.column or 0)


def _parse_quantity(text: str) -> tuple[float, str]:
    number, unit = re.findall(r"(-?[\d.]+(?:[eE][+-]?\d+)?) ?(.*)", text)[0]
    return float(number), unit


def parse_duration(text: str) -> float:
    """Return the seconds in a duration such as `250ms` or `30min`. Raise ValueError for any other text."""
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)? ?(ms|min|s|h|d)?", text):
        raise ValueError(f"{text!r} is not a duration; write one like 90s, 30min or 2h")
    value, unit = _parse_quantity(text)
    return value / 1000 if unit == "ms" else value * s.SECONDS[unit or "s"]


def _group_steps(kind: Any, parts: tuple[s.Steps, ...]) -> s.Steps:
    return parts[0] if len(parts) == 1 else s.Steps(kind, parts)


@v_args(inline=True)
class _StatementBuilder(Transformer[Token, Any]):
    """Lark calls the method named after each grammar rule, with the rule's children as arguments."""

    def start(self, *parts: s.Statement | list[s.Statement]) -> tuple[s.Statement, ...]:
        return tuple(x for part in parts for x in (part if isinstance(part, list) else [part]))

    def number(self, token: Token) -> float:
        return float(token)

    def duration(self, token: Token) -> float:
        return parse_duration(token)

    def name(self, token: Token) -> Token:
        return token.update(value=_unquote_token(token))

    def constant(self, token: Token) -> str:
        return _unquote_token(token)

    def variable(self, token: Token) -> s.Variable:
        return s.Variable(str(token))

    def atom(self, token: Token, *args: s.Argument) -> s.Atom:
        return s.Atom(_unquote_token(token), args, _get_location(token))

    def any_action(self) -> s.Atom:
        return s.ANY_ACTION

    def atoms(self, *items: Any) -> tuple[Any, ...]:
        return items

    body = assist_body = assist_option = error_rate = scope = atoms

    def declaration(self, sort: Any, atoms: Any, lasts: float | None, limit: float | None) -> s.Declaration:
        return s.Declaration(sort.value, atoms, lasts, limit, location=_get_location(sort))

    def kinds(self, name: Token, *kinds: str) -> s.Kinds:
        return s.Kinds(str(name), kinds, location=_get_location(name))

    def exclusive(self, atoms: tuple[s.Atom, ...]) -> s.Exclusive:
        return s.Exclusive(atoms, location=atoms[0].location)

    def setting(self, name: Token, value: float | Token) -> s.Setting:
        return s.Setting(
            str(name), value if isinstance(value, float) else str(value), location=_get_location(name)
        )

    def noise(self, *rates: tuple[Token, Any]) -> s.Noise:
        return s.Noise(**{str(name): rate for name, rate in rates}, location=_get_location(rates[0][0]))

    def rule(self, weight: Any, head: s.Atom, body: Any, decay: float | None, frozen: Any) -> s.Rule:
        return s.Rule("add", head, body or (), weight, decay, bool(frozen), location=head.location)

    def factor(self, factor: Token, head: s.Atom, body: Any, frozen: Any) -> s.Rule:
        return s.Rule(
            "multiply", head, body or (), float(factor[1:]), None, bool(frozen), location=head.location
        )

    def preference(self, factor: Any, head: s.Atom, body: Any, frozen: Any) -> s.Rule:
        weight = float(factor[1:]) if factor else None
        return s.Rule("prefer", head, body or (), weight, None, bool(frozen), location=head.location)

    def hint(self, factor: Any, head: s.Atom, body: Any, frozen: Any) -> s.Rule:
        return replace(self.preference(factor, head, body, frozen), effect="hint")

    def ending(self, factor: Token, head: s.Atom, body: Any, frozen: Any) -> s.Rule:
        return replace(self.factor(factor, head, body, frozen), effect="end")

    def no_intention(self, token: Token) -> s.Atom:
        return replace(s.NO_INTENTION, location=_get_location(token))

    def completion(self, weight: Any, action: s.Atom, intention: s.Atom, frozen: Any) -> s.Completion:
        return s.Completion(action, intention, weight, bool(frozen), location=intention.location)

    def effect(self, weight: Any, action: s.Atom, by: Any, verb: Token, fluent: Any, body: Any) -> s.Effect:
        initiates = verb == "initiates"
        return s.Effect(
            action, initiates, fluent, weight, body or (), by or s.ANY, location=_get_location(verb)
        )

    def initially(self, weight: float | None, fluents: tuple[s.Atom, ...]) -> list[s.Initially]:
        return [s.Initially(fluent, weight, location=fluent.location) for fluent in fluents]

    def derived(self, fluent: s.Atom, body: tuple[s.Term, ...]) -> s.Derived:
        return s.Derived(fluent, body, location=fluent.location)

    def unique(self, fluents: tuple[s.Atom, ...]) -> s.Unique:
        return s.Unique(fluents, location=fluents[0].location)

    def shared(self, fluents: tuple[s.Atom, ...]) -> s.Shared:
        return s.Shared(fluents, location=fluents[0].location)

    def resources(self, names: tuple[s.Atom, ...]) -> s.Resources:
        return s.Resources(names, location=names[0].location)

    def assist(self, head: s.Atom, body: Any, *options: tuple[Token, Any]) -> s.AssistRule:
        values: dict[str, Any] = {}
        for name, value in options:
            if name in values:
                raise _RepeatedOptionError(name)
            values[str(name)] = value
        return s.AssistRule(head, body, **values, location=head.location)

    def learned_need(
        self,
        action: s.Atom,
        horizon: float,
        _: Token,
        lead_time: float,
        file: Token,
        digest: Token,
        frozen: Any,
    ) -> s.LearnedNeed:
        return s.LearnedNeed(
            action, horizon, lead_time, str(file), str(digest), bool(frozen), location=action.location
        )

    def learned_request(self, keyword: Token, file: Token, digest: Token) -> s.LearnedRequest:
        return s.LearnedRequest(str(file), str(digest), location=_get_location(keyword))

    def requested(self, *arguments: s.Argument) -> s.Term:
        return s.Term("requested", sides=arguments)

    def sustained(self, term: s.Term, seconds: float) -> s.Term:
        return replace(term, duration=seconds)

    def need(self, atom: s.Atom, seconds: float) -> s.Term:
        return s.Term("need", (atom,), seconds=seconds)

    def skipped(self, atom: s.Atom) -> s.Term:
        return s.Term("skipped", (atom,))

    def inactivity(self, seconds: float) -> s.Term:
        return s.Term("inactivity", duration=seconds)

    def unequal(self, left: Token, right: s.Argument) -> s.Term:
        return s.Term("unequal", sides=(self.variable(left), right))

    def negation(self, term: s.Term) -> s.Term:
        return replace(term, negated=True)

    def chain(self, *parts: Any) -> s.Term:
        return s.Term("then", parts[:-2], seconds=parts[-2], soft=parts[-1])

    def relation(self, left: s.Atom, kind: Any, right: s.Atom, seconds: Any, soft: Any) -> s.Term:
        return s.Term(kind.value, (left, right), seconds=seconds, soft=soft)

    def span(self, atom: s.Atom | None, seconds: float, soft: float | None) -> s.Term:
        return s.Term("within", (atom,) if atom else (), seconds=seconds, soft=soft)

    def single_atom(self, atom: s.Atom) -> s.Term:
        return s.Term("atom", (atom,))

    def during(self, intention: s.Atom, step: s.Atom | None) -> s.Term:
        return s.Term("during", (intention, step) if step else (intention,))

    def phase(self, kind: Any, intention: s.Atom) -> s.Term:
        return s.Term(kind.value, (intention,))

    def idle(self) -> s.Term:
        return s.Term("idle")

    def last(self, *atoms: s.Atom) -> s.Term:
        return s.Term("last", atoms)

    def earlier(self, atom: s.Atom, seconds: float | None) -> s.Term:
        return s.Term("earlier", (atom,), seconds=seconds)

    def earlier_actions(self, atom: s.Atom, count: float) -> s.Term:
        return s.Term("earlier", (atom,), actions=int(min(count, 1e9)))

    def time(self, *clocks: Token) -> s.Term:
        start, stop = (60 * int(clock[:-3]) + int(clock[-2:]) for clock in clocks)
        return s.Term("time", minutes=(start, stop))

    def next(self, atom: s.Atom, seconds: float | None) -> s.Term:
        return s.Term("next", (atom,), seconds=seconds)

    def plan(self, weight: float | None, head: s.Atom, steps: s.Steps, frozen: Any) -> s.Plan:
        return s.Plan(head, steps, weight, bool(frozen), location=head.location)

    def order(self, *parts: s.Steps) -> s.Steps:
        return _group_steps("order", parts)

    def choice(self, *parts: s.Steps) -> s.Steps:
        return _group_steps("choice", parts)

    def any_order(self, *parts: s.Steps) -> s.Steps:
        return _group_steps("any_order", parts)

    def part(self, unit: s.Steps, repeat: Any) -> s.Steps:
        return s.Steps(repeat.value, (unit,)) if repeat else unit

    def step(self, weight: float | None, atom: s.Atom) -> s.Steps:
        return s.Steps("step", atom=atom, weight=weight)

    def tempo(self, scope: Any, *parts: Any) -> s.Tempo:
        factors = tuple(float(factor[1:]) for factor in parts[::2])
        name, subject = (scope[0].value, scope[1] if scope[1:] else None) if scope else ("always", None)
        return s.Tempo(cast(Any, name), subject, factors, parts[1::2], location=_get_location(parts[0]))

    def signal_fluent(self, _: Token, fluent: s.Atom, start: Any, stop: Any) -> s.SignalFluent:
        return s.SignalFluent(fluent, start, stop, location=fluent.location)

    def quantity(self, token: Token) -> s.Quantity:
        return _parse_quantity(token)

    def point(self, *axes: s.Quantity) -> tuple[float, ...]:
        """A unit other than the metre gives NaN, which the checks reject."""
        return tuple(value if unit in ("", "m") else nan for value, unit in axes)

    def spatial(self, relation: s.Atom, edge: Any, soft: Any, within: Any, frozen: Any) -> s.Spatial:
        return s.Spatial(relation, edge, soft, within, bool(frozen), location=relation.location)

    def landmark(self, name: Token, point: s.Point) -> s.Landmark:
        return s.Landmark(str(name), point, location=_get_location(name))

    def zone(self, name: Token, *corners: s.Point) -> s.Zone:
        return s.Zone(str(name), corners, location=_get_location(name))

    def onset(self, relation: s.Atom, action: s.Atom) -> s.Onset:
        return s.Onset(relation, action, location=relation.location)

    def comparison(
        self, signal: Any, operator: Any, value: Any, seconds: float | None = None
    ) -> s.Comparison:
        operand = str(signal) if isinstance(signal, str) else signal
        return s.Comparison(operand, str(operator or ">"), *_parse_quantity(value or "0"), seconds)

    share_condition = comparison

    def slope(self, signal: Token, seconds: float) -> s.Slope:
        return s.Slope(str(signal), seconds)

    def share(self, *parts: Any) -> s.Share:
        return s.Share(parts[:-1], parts[-1])


@cache
def _load_parser() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", transformer=_StatementBuilder())


@cache
def get_keywords() -> frozenset[str]:
    """Return the reserved words, which must be quoted to be used as names."""
    return frozenset(t.pattern.value for t in _load_parser().terminals if t.pattern.value.isalpha())


def parse_statements(source: Source) -> tuple[s.Statement, ...]:
    try:
        statements = cast(tuple[s.Statement, ...], _load_parser().parse(source.text))
    except UnexpectedInput as error:
        raise _build_syntax_error(source, error) from None
    except _RepeatedOptionError as error:
        (option,) = error.args
        raise source.build_error(_get_location(option), f"{option} is given twice; keep one") from None
    for statement in statements:
        if isinstance(statement, s.Plan):
            level = [statement.steps]
            for _ in range(MAX_NESTING):
                level = [part for steps in level for part in steps.parts]
            if level:
                raise source.build_error(statement.location, f"a plan nests at most {MAX_NESTING} deep")
    return statements


def _build_syntax_error(source: Source, error: Any) -> Exception:
    token = getattr(error, "token", None)
    expected = getattr(error, "accepts", None) or getattr(error, "allowed", None) or set()
    literals = {t.name: t.pattern.value for t in _load_parser().terminals}
    descriptions = sorted(
        {_TOKEN_NAMES.get(name) or f"`{literals[name]}`" for name in expected if "__" not in name[:2]}
    )
    location = s.SourceLocation(error.line, error.column)
    if token is not None and token.type == "$END":
        location = s.SourceLocation(token.end_line or 1, token.end_column or 1)
        remedy = "end the statement with a full stop" if "DOT" in expected else "the statement is unfinished"
        return source.build_error(location, remedy)
    before, after = source.text[: error.pos_in_stream], source.text[error.pos_in_stream :]
    found = re.findall(r"\w+|\S", after[:40])[0]
    previous = "".join(re.findall(r"(\w+)\s*$", before[-80:]))
    if "DOT" in expected and not before.rpartition("\n")[2].strip():
        return source.build_error(location, "the statement before this one needs a full stop")
    if found == "'" and "'" not in after[1:].partition("\n")[0]:
        return source.build_error(location, "this quote is not closed on its line")
    if found[0].isupper() and "NAME" in expected:
        return source.build_error(
            location, f"{found} is capitalised like a variable; write a name in lower case"
        )
    hint = suggest_name(found, get_keywords() & {literals.get(name) for name in expected})
    if previous in get_keywords() and found in "(,.<":
        hint = f"; to use {previous} as a name, quote it: '{previous}'"
    elif previous not in get_keywords():
        hint = hint or suggest_name(previous, get_keywords())
    expectation = f", expected {' or '.join(descriptions)}" if 0 < len(descriptions) <= 4 else ""
    return source.build_error(location, f"unexpected {found!r}{expectation}{hint}")
