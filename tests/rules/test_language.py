import random
import re

import pytest

from rules import limits
from rules.compiler.program import compile_model
from rules.describe import describe_model
from rules.errors import UserError
from rules.load import load_model, parse_model
from rules.syntax import nodes as s
from rules.syntax.factor_parser import parse_with_factor_cache
from rules.syntax.parser import get_keywords, parse_statements
from rules.syntax.printer import format_rule_file, format_statement
from rules.syntax.source import RuleError, Source

COUNTED = """
action a1, a2.
mental m1, m2.
grid 250ms.
0.3 :: a1.                                          # a comment
0.6 :: m1 <- a1 decay 1.5s.
0.6 :: m2 <- a1, a2, a1 before a2 decay 1.5s.
1.0 :: a1 <- m2 then a2.
a2 <- m1.
"""
PLANNED = """
action move_to(place), pick_up(thing, place), put(thing, place), toggle_on(thing), soak(thing).
fluent holding(thing), running(thing).
intention want_to_soak(thing) lasts 2min.
intention want_to_tidy lasts 5min.
exclusive want_to_soak, want_to_tidy.
plan want_to_soak(X): pick_up(X, _), move_to(sink), put(X, sink), toggle_on(sink), soak(X).
x4 :: put <- during want_to_tidy, last move_to.
x0.05 :: pick_up <- holding(_).
pick_up(X, _) initiates holding(X).
put(X, _) terminates holding(X).
0.95 :: toggle_on(D) initiates running(D).
assist turn_on(sink) when want_to_soak(X), not running(sink).
assist fetch(X) when want_to_tidy, next pick_up(X, _) within 20s.
pick_up(rag, _) <- during want_to_tidy.
"""
EFFECTS = """
action arrive(person, place).
fluent located(person, place).
initially located(bob, garden).
0.87 :: arrive(P, L) initiates located(P, L).
0.87 :: arrive(P, L) terminates located(P, _).
fluent close when headway < 1.2s for 500ms.
"""
REMAINING_SYNTAX = """
action a(thing), b, c. intention i(thing), j lasts 1min threshold 0.9. mental m. fluent f(thing).
hint x2 :: idle. pace 1. focus 1. trust 0.5. resolution 1s. timezone 'Europe/Paris'. noise drop 0.1, false 0.01.
kind thing: cup, rag. tempo after a: x0 until 1s, x1. tempo starting: x2.
plan i(X): (a(X) | 2 :: b)+, {b?, c*}. 0.5 :: c completes j. _ completes i frozen.
prefer x3 :: a(X) <- earlier a(X) within 3 actions, f(X). x0.1 :: j <- done j.
x2 :: b <- starting j, time 22:00 to 06:00, last a then _. c <- idle. c <- during j after b.
b <- a(X), c, m, a equal c, m after a, within 5s decay 2s.
c <- a then b within 2s soft 300ms, a equal c soft 1s.
"""
EXAMPLES = [COUNTED, PLANNED, EFFECTS, REMAINING_SYNTAX]


def parse_text(text):
    return parse_statements(Source("model", text))


def get_error_message(text):
    with pytest.raises(RuleError) as caught:
        compile_model(parse_model(text, "my.rules"))
    return str(caught.value)


@pytest.mark.parametrize("text", EXAMPLES)
def test_examples_compile_and_print_back(text):
    assert describe_model(parse_model(text)).startswith("model: valid")
    assert parse_text(format_rule_file(parse_text(text))) == parse_text(text)


def test_text_parses_to_the_expected_statements():
    a, b = s.Atom("a"), s.Atom("b", ("rag#2", s.Variable("X"), s.ANY))
    assert parse_text(
        "0.6 :: a <- a then b('rag#2', X, _) within 2min decay 250ms. x4 :: a <- not last a."
    ) == (
        s.Rule("add", a, (s.Term("then", (a, b), seconds=120),), 0.6, 0.25),
        s.Rule("multiply", a, (s.Term("last", (a,), negated=True),), 4),
    )


class RandomStatements:
    NAMES = (
        *sorted(get_keywords()),
        "a",
        "x2",
        "x1e3",
        "s",
        "min",
        "été",
        "Big",
        "it's",
        "a b",
        "7",
        "rag#2",
        "a.b",
        "手",
    )
    NUMBERS = (0.0, 1.0, 0.1, 1 / 3, 1e-7, 2.5e17, 60.0, 86400.0, 0.25, 90.0, 66.00000000000001)

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def draw_many(self, make, min_count=1):
        return tuple(make() for _ in range(min_count + self.pick((0, 0, 1, 2))))

    def draw_name(self):
        return self.pick(self.NAMES)

    def draw_number(self):
        return self.pick(self.NUMBERS)

    def draw_optional(self):
        return self.pick((None, self.draw_number()))

    def draw_flag(self):
        return self.pick((False, True))

    def draw_atom(self):
        return s.Atom(
            self.draw_name(), self.draw_many(lambda: self.pick((self.draw_name(), s.Variable("X"), s.ANY)), 0)
        )

    def draw_term(self):
        one, two, negated = (self.draw_atom(),), (self.draw_atom(), self.draw_atom()), self.draw_flag()
        timing = {"seconds": self.draw_optional(), "soft": self.draw_optional()}
        return self.pick([
            s.Term(self.pick(("atom", "during", "starting", "done")), one, negated),
            s.Term("during", two, negated),
            s.Term("idle", (), negated),
            s.Term("unequal", sides=(s.Variable("X"), self.pick((self.draw_name(), s.Variable("Y"))))),
            s.Term("last", (*two, s.ANY_ACTION), negated),
            s.Term(self.pick(("earlier", "next")), one, negated, self.draw_optional()),
            s.Term("earlier", one, negated, actions=5),
            s.Term("time", (), negated, minutes=(65, 1440)),
            s.Term("then", self.draw_many(self.draw_atom, 2), **timing),
            s.Term(self.pick(("before", "after", "equal")), two, **timing),
            s.Term("within", self.pick(((), one)), seconds=self.draw_number(), soft=timing["soft"]),
        ])  # fmt: skip

    def draw_steps(self, depth=3):
        kind = self.pick(("step", "order", "any_order", "choice", "?", "+", "*")) if depth else "step"
        if kind == "step":
            return s.Steps(kind, atom=self.draw_atom(), weight=self.draw_optional())
        parts = self.draw_many(lambda: self.draw_steps(depth - 1), 2)
        return s.Steps(kind, parts[:1] if kind in "?+*" else parts)

    def draw_comparison(self):
        value, unit = self.pick((1, -1)) * self.draw_number(), self.pick(list(s.SI_UNITS))
        return s.Comparison(self.draw_name(), self.pick(("<", ">=")), value, unit, self.draw_optional())

    def draw_file(self):
        atom = self.draw_atom
        scope = self.pick((("always", None), ("idle", None), ("starting", None), ("after", atom())))
        return (
            s.Declaration(
                self.pick(("action", "intention", "fluent")),
                self.draw_many(atom),
                self.draw_optional(),
                self.draw_optional(),
            ),
            s.Kinds(
                self.draw_name(), self.draw_many(self.draw_name), heading="two\nlines", note="a. # note\nhere"
            ),
            s.Setting(self.pick(("grid", "pace")), self.draw_number()),
            s.Setting("timezone", self.draw_name()),
            s.Noise(self.draw_number(), self.draw_number(), self.draw_number()),
            s.Exclusive(self.draw_many(atom)),
            s.Rule(
                "add",
                atom(),
                self.draw_many(self.draw_term, 0),
                self.draw_optional(),
                self.draw_optional(),
                self.draw_flag(),
            ),
            s.Rule(
                "multiply",
                atom(),
                self.draw_many(self.draw_term, 0),
                self.draw_number(),
                None,
                self.draw_flag(),
            ),
            s.Rule(
                "prefer",
                atom(),
                self.draw_many(self.draw_term, 0),
                self.draw_optional(),
                None,
                self.draw_flag(),
            ),
            s.Plan(atom(), self.draw_steps(), self.draw_optional(), self.draw_flag()),
            s.Completion(self.pick((atom(), s.ANY_ACTION)), atom(), self.draw_optional(), self.draw_flag()),
            s.Tempo(*scope, (self.draw_number(), self.draw_number()), (self.draw_number(),)),
            s.Effect(atom(), self.draw_flag(), atom(), self.draw_optional()),
            s.Effect(
                atom(),
                self.draw_flag(),
                atom(),
                None,
                self.draw_many(self.draw_term),
                self.pick((self.draw_name(), s.ANY)),
            ),
            s.Initially(atom(), self.draw_optional()),
            s.Derived(atom(), self.draw_many(self.draw_term)),
            self.pick((s.Unique, s.Shared, s.Resources))(self.draw_many(atom)),
            s.SignalFluent(atom(), self.draw_comparison(), self.pick((None, self.draw_comparison()))),
            s.AssistRule(
                atom(),
                self.draw_many(self.draw_term),
                self.draw_optional(),
                self.draw_optional(),
                self.draw_many(atom, 0),
            ),
        )


def test_printed_statements_parse_back():
    for seed in range(200):
        written = RandomStatements(seed).draw_file()
        assert parse_text(format_rule_file(written)) == written, seed


def test_the_factor_cache_gives_the_same_statements():
    def parse_or_none(parser, text):
        try:
            return [(statement, statement.location) for statement in parser(Source("model", text))]
        except RuleError:
            return None

    rng, parsed = random.Random(2), 0
    lines = [
        *("x2 :: a.", "x0.5 :: b(X) <- last a(X).  # 1. x2 :: c.", "prefer x1e-05 :: b(cup) <- idle frozen."),
        *("hint x3 :: idle <- earlier a within 1.5s.", "x2 :: ending i <- f.", "x2 :: a frozen.", "", "# x"),
        *("x2 :: a <- f. b <- a.", "x2 :: a <- f. x3 :: b.", "prefer", "x2 :: a <- f,", "g.", "x2 :: 'a.'."),
        *("x2 :: a frozen <- f.", "x2 :: a <- f decay 1s.", "plan x2 :: a.", "x2 :: a\r", "x2 :: a <- f.\r"),
    ]
    for _ in range(1500):
        text = "\n".join(rng.choices(lines, [5] * 8 + [1] * 11, k=5))
        assert parse_or_none(parse_with_factor_cache, text) == parse_or_none(parse_statements, text), text
        parsed += parse_or_none(parse_statements, text) is not None
    assert parsed > 500
    first, second = parse_with_factor_cache(Source("model", "x2 :: a.\nx2 :: a <- f.\nx3 :: b <- f."))[1:]
    assert first.body is second.body


def test_an_error_has_its_location_and_a_suggestion():
    assert get_error_message("action wave, nod.\nnod <- wvae.").splitlines() == [
        "my.rules:2:8: wvae is not declared; did you mean wave?",
        "  nod <- wvae.",
        "         ^",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("acton c.", "did you mean action?"),
        ("a <- b", "full stop"),
        ("action Wave.", "capitalised"),
        ("a(x).", "wrong number of arguments"),
        ("p(X) <- not f(X).", "X has no value"),
        ("x2 :: a <- b.", "only a counted rule"),
        ("a <- b before p, p before b.", "cannot all come before"),
        ("a <- b before p soft 0s.", "soft, in seconds, must be from"),
        ("x2 :: a <- earlier b within 1s soft 1s.", "unexpected 'soft'"),
        ("a <- b, b, b, b, b, b, within 1s soft 1s, within 2s soft 1s.", "too many soft pairs"),
        ("a <- '_'.", "not declared"),
        ("x2 :: a <- not last _.", "must name an action"),
        ("x2 :: a <- time 07:75 to 09:00.", "unexpected"),
        ("x2 :: a <- time 24:00 to 00:00.", "two different times"),
        ("1 :: p. 2 :: p(_).", "given twice"),
        ("assist help(X) when i.", "X has no value"),
        ("assist help when i, i.", "one intention"),
        ("assist help when i, a before i.", "not action"),
        ("assist help when i, a before b, b before a.", "cannot all come before"),
        ("assist help when i, a then b then a then b then a.", "at most 4 actions"),
        ("assist help when i, a, within 1s.", "actions in order"),
        ("x2 :: a.\nx2 :: b <- last a.\nx3 :: a <- last bb.", "4:17: bb is not declared"),
        ("x2 :: a.\nx2 :: b <- last a.\nx3 :: a <- last.", "4:16: unexpected"),
        ("hint x2 :: idle.", "2:12: a hint weighs"),
        ("assist help when i using arm.", "add `resource arm.`"),
        ("a initiates f(X) when not f(X).", "X has no value"),
        ("p(X) initiates f(X) when X != Y.", "Y has no value"),
        ("a terminates f(_) when last b.", "only fluents"),
        ("f(X) holds when f(Y), not f(X), f(X).", "its own negation"),
        ("unique f(_). initially f(cup), f(mug).", "add up to more than 1"),
        ("fluent g(thing). shared g. unique f(X), g(X).", "all of these fluents or none"),
        ("unique f(X).", "write _"),
        ("fluent g. g holds when f(_). shared g.", "is derived"),
        ("x2 :: a <- f(X), X != cup.", "cannot use `!=`"),
        ("threshold 0.3.", "flicker"),
        ("tempo: x1 until 1s, x0.", "above 0"),
        ("format 2.", "upgrade"),
        ("1e999 :: a.", "must be from"),
        ("hypotheses 5000.", "must be from 1 to 2048"),
        ("action " + ", ".join(f"a{n}" for n in range(limits.ACTIONS)) + ".", "over 500"),
        ("a <- " + " then ".join("b" * 7) + ".", "too many events"),
        ("a <- " + " then ".join("b" * 5000) + ".", "names in a body"),
        ("x2 :: a <- " + ", ".join(["last a"] * 9) + ".", "too many conditions"),
        ("plan i: " + "(" * 3000 + "a" + ")+" * 3000 + ".", "nests"),
        ("plan i: {" + ", ".join("a" * 5000) + "}.", "steps in a plan"),
        ("plan i: {" + ", ".join(f"p(k{n})" for n in range(12)) + "}.", "positions"),
        ("kind thing: " + ", ".join(f"'cup#{n}'" for n in range(5000)) + ".", "too many named instances"),
        ("a <- b then b within 1s. " * 40, "too many partial matches"),
    ],
    ids=lambda text: text[:30],
)
def test_an_invalid_model_gives_the_expected_error(text, message):
    error = get_error_message(f"action a, b, p(thing). fluent f(thing). intention i.\n{text}")
    assert message in error
    assert error.startswith("my.rules:")


def test_no_edit_of_a_model_fails_with_anything_but_a_rule_error():
    rng = random.Random(1)
    models = [
        re.findall(r"'[^']*'|\d\d:\d\d|[\w.]*\w|::|<-|\S", re.sub("#.*", "", text)) for text in EXAMPLES
    ]
    unusual_tokens = ["'_'", "_", "0", "1e999", "0s", "x0", "'", "\0", "\u2028", "é", *sorted(get_keywords())]
    valid = 0
    for _ in range(3000):
        words = list(rng.choice(models))
        for _ in range(rng.randint(1, 2)):
            index = rng.randrange(len(words))
            words[index : index + rng.randint(0, 2)] = rng.choices(
                rng.choice((words, words, unusual_tokens)), k=rng.randint(0, 1)
            )
        try:
            describe_model(parse_model(" ".join(words)))
            valid += 1
        except RuleError:
            pass
    assert valid > 200


def test_a_file_loads_with_a_byte_order_mark_and_crlf_but_not_as_utf16(tmp_path):
    path = tmp_path / "m.rules"
    path.write_bytes(("\ufeff" + PLANNED).replace("\n", "\r\n").encode())
    assert load_model(str(path)).statements == parse_text(PLANNED)
    path.write_bytes(PLANNED.encode("utf-16"))
    with pytest.raises(UserError, match="UTF-8"):
        load_model(str(path))
    with pytest.raises(UserError, match="did you mean syn"):
        load_model("syn")


ASSIST_MODEL = (
    "action mount(part), wave. fluent busy. intention build. plan build: mount(a), mount(b). resource arm.\n"
)


@pytest.mark.parametrize(
    "text",
    [
        "assist hand(X) when need mount(X) within 1min using arm lead_time 4s timeout 2min retries 2 priority 5.",
        "assist warn when build for 1h, not busy for 45min, time 09:00 to 10:00 for 1min.",
        "assist check_in when no action for 4h.",
        "assist warn(X) when skipped mount(X).",
        "learned need mount within 1min lead_time 4s from 'm.needs.safetensors' hash '0a1b' frozen.",
        "waste_cost 3.",
    ],
)
def test_assist_syntax_prints_as_written(text):
    assert format_statement(parse_model(ASSIST_MODEL + text).statements[-1]) == text


@pytest.mark.parametrize(
    "name",
    ["need", "skipped", "no", "learned", "priority", "retries", "timeout", "lead_time", "waste_cost", "hash"],
)
def test_contextual_keywords_stay_usable_as_names(name):
    as_action = f"""action {name}, wave. intention i. plan i: {name}, wave. 0.1 :: {name}. {name} completes i.
        assist {name} when i, {name} then wave, next {name} within 5s.
        assist a when need {name} within 5s priority 1."""
    as_fluent = f"action wave. fluent {name}. intention i. assist a when i, {name} ttl 5s. assist b when {name} for 5s."
    for text in as_action, as_fluent:
        model = parse_model(text)
        assert parse_model(format_rule_file(model.statements)).statements == model.statements


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("assist a when need wave within 5s.", "nothing forecasts wave"),
        ("assist a when need mount within 5s lead_time 5s.", "shorter than"),
        ("assist a when build lead_time 5s.", "applies to a `need`"),
        ("assist a when skipped wave.", "no plan has the step"),
        ("assist a when build, next wave for 5s.", "`for` follows"),
        ("assist a when wave then wave.", "name the intention"),
        ("assist a when build retries 1.5.", "whole number"),
        ("assist a when build ttl 1s ttl 2s.", "ttl is given twice"),
        ("learned need mount within 1min lead_time 4s from '../m' hash '0a'.", "without a directory"),
        (
            "learned need mount within 1min lead_time 4s from m hash a. assist a when need mount within 5s.",
            "was fitted for",
        ),
    ],
)
def test_an_invalid_assist_is_explained(text, message):
    with pytest.raises(UserError, match=message):
        parse_model(ASSIST_MODEL + text)
