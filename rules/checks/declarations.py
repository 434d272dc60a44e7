"""Checks of declarations, settings and noise."""

import re
from zoneinfo import available_timezones

from rules import limits
from rules.checks.checker import Checker
from rules.events import MAX_ARGS, normalize_name
from rules.syntax import nodes as s
from rules.syntax.source import suggest_name

_SETTING_RANGES = {
    "grid": (limits.MIN_SECONDS, limits.MAX_SECONDS),
    "resolution": (0, limits.MAX_SECONDS),
    "pace": (0, limits.WEIGHT),
    "focus": (1, limits.ACTIVE_INTENTIONS),
    "trust": (0.01, 1),
    "hints": (0, 1),
    "threshold": (0.01, 1),
    "release": (0.001, 1),
    "skip": (0, 1),
    "waste_cost": (0.01, 1000),
    "hypotheses": (1, limits.HYPOTHESES),
}


def check_setting(checker: Checker, setting: s.Setting) -> None:
    checker.require_once(("setting", setting.name), setting.name)
    if isinstance(setting.value, str):
        zones = available_timezones() | {"UTC"}
        checker.require(setting.value in zones, f"unknown time zone{suggest_name(setting.value, zones)}")
    elif setting.name == "format":
        checker.require(setting.value == s.FORMAT, f"this intentd reads format {s.FORMAT}; upgrade it")
    else:
        checker.require_range(setting.value, *_SETTING_RANGES[setting.name], setting.name)
        is_integer = setting.name not in ("focus", "hypotheses") or setting.value % 1 == 0
        checker.require(is_integer, f"{setting.name} must be a whole number")
        has_required_focus = setting.name != "trust" or checker.model.settings.focus == 1
        checker.require(has_required_focus, "`trust` weighs one intention against the rest; add `focus 1.`")


def check_declaration(checker: Checker, declared: s.Declaration) -> None:
    is_valid = declared.lasts is None and declared.threshold is None
    checker.require(is_valid or declared.sort == "intention", "only an intention has `lasts` and `threshold`")
    checker.require_duration(declared.lasts, "lasts")
    checker.require_range(declared.threshold, 0.01, 1, "threshold")
    for atom in declared.atoms:
        checker.require_once(atom.name, f"the declaration of {atom.name}", atom)
        normalized = normalize_name(atom.name)
        # Any other spelling that only Unicode normalisation changes is resolved by `rules.aliases`.
        is_snake_case = atom.name == atom.name.lower() and not re.search(r"[\s-]", atom.name)
        checker.require(
            is_snake_case and atom.name != "_", f"events spell this name {normalized}; do the same", atom
        )
        checker.require(len(atom.args) <= MAX_ARGS, f"at most {MAX_ARGS} arguments", atom)
        has_types = all(isinstance(arg, str) for arg in atom.args)
        checker.require(
            has_types, "declare arguments by their type, in lower case, as in put(thing, place)", atom
        )
        checker.require(declared.sort != "mental" or not atom.args, "for arguments, use `intention`", atom)


def check_signal_fluent(checker: Checker, statement: s.SignalFluent) -> None:
    checker.require(not statement.fluent.args, "a fluent from a signal has no arguments")
    check_declaration(checker, s.Declaration("fluent", (statement.fluent,)))
    for comparison in filter(None, (statement.start, statement.stop)):
        _check_comparison(checker, comparison)


def _check_comparison(checker: Checker, comparison: s.Comparison) -> None:
    signal = comparison.signal
    checker.require_duration(comparison.seconds, "for", 0)
    checker.require_range(comparison.value, -1e15, 1e15, "the value")
    if not isinstance(signal, str):
        checker.require_duration(signal.seconds, "over")
    if isinstance(signal, s.Share):
        checker.require_range(comparison.value, 0, 100, "the percentage")
        for condition in signal.conditions:
            _check_comparison(checker, condition)


def check_kinds(checker: Checker, statement: s.Kinds) -> None:
    types = {name for symbol in checker.model.symbols.values() for name in symbol.types}
    checker.require(
        statement.type in types, f"nothing takes a {statement.type}{suggest_name(statement.type, types)}"
    )


def check_noise(checker: Checker, noise: s.Noise) -> None:
    checker.require_once(("noise",), "noise")
    checker.require_range(noise.drop, 0, 0.95, "drop")
    checker.require_range(noise.confuse, 0, 0.95, "confuse")
    checker.require_range(noise.false, 0, limits.WEIGHT, "false")


def check_exclusive_statement(checker: Checker, statement: s.Exclusive) -> None:
    for atom in statement.intentions:
        checker.require_declaration(atom, "intention", bare=True)


def check_resources(checker: Checker, statement: s.Resources) -> None:
    for atom in statement.names:
        checker.require(not atom.args, "a resource has no arguments", atom)
        checker.require_once(("resource", atom.name), f"the resource {atom.name}", atom)
