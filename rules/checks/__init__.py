"""Semantic checks of a parsed model."""

from collections.abc import Callable
from typing import Any

from rules import limits
from rules.checks import assists, bodies, declarations, plans, space, world
from rules.checks.checker import Checker
from rules.model import Model
from rules.scenes import MAX_ENTITIES
from rules.syntax import nodes as s

_WORLD_LIMITS: dict[type, tuple[int, str]] = {
    s.Initially: (1024, "fluents hold initially; send the rest as facts"),
    s.Derived: (1024, "`holds when` rules"),
    s.Landmark: (MAX_ENTITIES, "landmarks"),
    s.Zone: (64, "zones"),
    s.Onset: (64, "`performs` statements"),
    s.Unique: (limits.FLUENTS, "`unique` statements"),
}
_CHECKS: dict[type, Callable[[Checker, Any], None]] = {
    s.Setting: declarations.check_setting,
    s.Declaration: declarations.check_declaration,
    s.SignalFluent: declarations.check_signal_fluent,
    s.Kinds: declarations.check_kinds,
    s.Noise: declarations.check_noise,
    s.Exclusive: declarations.check_exclusive_statement,
    s.Resources: declarations.check_resources,
    s.Rule: bodies.check_rule,
    s.AssistRule: assists.check_assist,
    s.LearnedNeed: assists.check_learned_need,
    s.LearnedRequest: assists.check_learned_request,
    s.Plan: plans.check_plan,
    s.Completion: plans.check_completion,
    s.Tempo: plans.check_tempo,
    s.Effect: world.check_effect,
    s.Derived: world.check_derived_rule,
    s.Unique: world.check_unique,
    s.Shared: world.check_shared_statement,
    s.Initially: world.check_initial_facts,
    s.Spatial: space.check_spatial_statement,
    s.Landmark: space.check_landmark,
    s.Zone: space.check_zone,
    s.Onset: space.check_onset,
}


def check_model(model: Model, pending_need: str | None = None) -> Model:
    """Return `model`, or raise RuleError. The `need` of the action `pending_need` requires no source."""
    checker = Checker(model, pending_need)
    is_within_limit = len(model.statements) <= limits.STATEMENTS
    checker.require(is_within_limit, f"at most {limits.STATEMENTS:,} statements in a model")
    for kind, (limit, subject) in _WORLD_LIMITS.items():
        checker.require(len(model.get_statements(kind)) <= limit, f"at most {limit:,} {subject}")
    # Declarations come first, so that a name may be used above the line that declares it.
    declaration_types = (s.Setting, s.Declaration, s.SignalFluent)
    for statement in sorted(
        model.statements, key=lambda statement: not isinstance(statement, declaration_types)
    ):
        checker.location = statement.location
        _CHECKS[type(statement)](checker, statement)
    space.check_relation_targets(checker)
    checker.location = s.SourceLocation()
    _check_names(checker)
    return model


def _check_names(checker: Checker) -> None:
    checker.require(
        bool(checker.model.get_names("action")), "declare at least one action, as in `action wave.`"
    )
    sizes = {
        ("action",): limits.ACTIONS,
        ("mental", "intention"): limits.LATENT_TYPES,
        ("fluent",): limits.FLUENTS,
    }
    for sorts, limit in sizes.items():
        checker.require(
            len(checker.model.get_names(*sorts)) <= limit, f"over {limit} {' and '.join(sorts)} names"
        )
    for name in checker.model.get_names("intention"):
        is_above_release = checker.model.symbols[name].threshold > checker.model.settings.release
        checker.require(
            is_above_release, f"the threshold of {name} must be above `release`, or it would flicker"
        )
