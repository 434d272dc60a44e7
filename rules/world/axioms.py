"""A model's fluent axioms, indexed and cached by action so that an event repeats no matching."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from rules.events import Action
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, Bindings, ground_arguments, match_atom
from rules.world.fast_path import PLACEHOLDERS, FastEffects, compile_fast_effects, find_tested_positions
from rules.world.proofs import Prover, order_for_solving
from rules.world.store import DENIAL_PREFIX, Ground, Pattern, Store


class EffectInstance(NamedTuple):
    """An effect axiom with the bindings from one action. `body` is what remains to be solved."""

    effect: s.Effect
    p: float
    bindings: Bindings
    body: tuple[s.Term, ...]


class Axioms:
    def __init__(self, model: Model) -> None:
        effects, rules = model.get_statements(s.Effect), model.get_statements(s.Derived)
        self.arity = {name: len(model.symbols[name].types) for name in model.get_names("fluent")}
        self.initially = {
            (x.fluent.name, ground_arguments(x.fluent, {})): model.get_weight(x)
            for x in model.get_statements(s.Initially)
        }
        self.shared = frozenset(atom.name for x in model.get_statements(s.Shared) for atom in x.fluents)
        self.derived: dict[str, list[s.Derived]] = {}
        self.dependent_rules: dict[str, list[tuple[s.Derived, s.Term]]] = {}
        for rule in (s.Derived(x.fluent, order_for_solving(x.body)) for x in rules):
            self.derived.setdefault(rule.fluent.name, []).append(rule)
            for term in (term for term in rule.body if term.atoms):
                self.dependent_rules.setdefault(term.atoms[0].name, []).append((rule, term))
        dependencies = model.fluent_dependencies
        self.recursive = {name for name, names in dependencies.items() if name in names}
        # A fluent's stratum is above that of each fluent that it negates.
        self.strata = {name: len(names | {name}) for name, names in dependencies.items()}
        # Rules with only negated terms hold before any fluent has changed.
        negative = (x.fluent for x in rules if all(term.negated for term in x.body))
        self.negation_only_heads = [(atom.name, ground_arguments(atom, {})) for atom in negative]
        self._uniques = defaultdict(list)
        for unique in model.get_statements(s.Unique):
            for atom in unique.fluents:
                self._uniques[atom.name].append((atom, unique.fluents))
        self.unique_with_derived = {
            name
            for name, statements in self._uniques.items()
            if any(atom.name in self.derived for _, atoms in statements for atom in atoms)
        }
        # Starts come last: where one event both ends and starts a fluent, the start wins.
        self._effects = defaultdict(list)
        for effect in sorted(effects, key=lambda effect: effect.initiates):
            self._effects[effect.action.name].append((effect, model.get_weight(effect)))
        conditions = {atom.name for x in effects for term in x.body for atom in term.atoms}
        self.started = {x.fluent.name for x in effects if x.initiates} | {name for name, _ in self.initially}
        # Dependencies among the other fluents never affect a result, so they are not tracked.
        self.coupled = conditions.union(
            self.dependent_rules,
            self.derived,
            (DENIAL_PREFIX + name for name in self.derived),
            self._uniques,
            (x.fluent.name for x in effects if x.body),
        )
        self.static = conditions.difference(
            self.derived,
            self._uniques,
            (x.fluent.name for x in effects),
            (name for (name, _), p in self.initially.items() if p < 1),
        )
        self._background = Store(self.initially)
        self._tested_positions = {
            name: find_tested_positions(x for x, _ in weighted) for name, weighted in self._effects.items()
        }
        self.actions_with_effects = frozenset(self._effects)
        self._get_compiled = lru_cache(maxsize=512)(self._compile_action)
        self.get_instances = lru_cache(maxsize=4096)(self._build_instances)
        self.get_unique_patterns = lru_cache(maxsize=4096)(self._build_unique_patterns)

    def _build_unique_patterns(self, fluent: Ground) -> list[list[Pattern]]:
        """For each `unique` statement about `fluent`, return the patterns of the mutually exclusive fluents."""
        bound = (
            (match_atom(atom, fluent[1], {}) or {}, atoms) for atom, atoms in self._uniques.get(fluent[0], ())
        )
        return [
            [(atom.name, ground_arguments(atom, bindings)) for atom in atoms] for bindings, atoms in bound
        ]

    def get_conflict_patterns(self, fluent: Ground) -> list[Pattern]:
        return [pattern for patterns in self.get_unique_patterns(fluent) for pattern in patterns]

    def _build_instances(
        self, action: str, args: tuple[str, ...], by: str | None, as_declared: bool
    ) -> list[EffectInstance]:
        """`as_declared` says that no static fluent has been observed to differ from the model."""
        instances = []
        for effect, p in self._effects.get(action, ()):
            if (bindings := _bind_action(effect, args, by)) is None or not p:
                continue
            body = order_for_solving(effect.body)
            static = as_declared and all(atom.name in self.static for term in body for atom in term.atoms)
            if body and static and not _needs_fluent_bindings(effect):
                solutions = Prover(self, self._background, self._background).solve_body(body, bindings)
                instances += [EffectInstance(effect, p, bound, ()) for bound, _ in solutions]
            else:
                instances.append(EffectInstance(effect, p, bindings, body))
        return instances

    def get_fast_effects(self, action: Action, as_declared: bool) -> FastEffects | None:
        """Return None if `action`, one of `actions_with_effects`, must take the general path."""
        args, positions = action.args, self._tested_positions[action.action]
        shape = PLACEHOLDERS[: len(args)]
        if UNKNOWN in args:
            shape = args
        elif positions:
            for n in positions:
                shape = shape[:n] + args[n : n + 1] + shape[n + 1 :]
        return self._get_compiled(action.action, shape, action.by, as_declared)

    def _compile_action(
        self, action: str, shape: tuple[str, ...], by: str | None, as_declared: bool
    ) -> FastEffects | None:
        instances = self._build_instances(action, shape, by, as_declared)
        fluents = [
            (x.effect.initiates, (x.effect.fluent.name, ground_arguments(x.effect.fluent, x.bindings)))
            for x in instances
        ]
        starts = [fluent for initiates, fluent in fluents if initiates]
        conflicts = [pattern for fluent in starts for pattern in self.get_conflict_patterns(fluent)]
        has_conflict = any(
            a[0] == b[0]
            for n, x in enumerate(starts)
            for a in self.get_conflict_patterns(x)
            for b in starts[:n]
        )
        if has_conflict or any(x.p < 1 or x.body or _has_repeated_variable(x) for x in instances):
            return None
        return compile_fast_effects(
            [*(fluent for initiates, fluent in fluents if not initiates), *conflicts], starts
        )


def _bind_action(effect: s.Effect, args: tuple[str, ...], by: str | None) -> Bindings | None:
    """Return None if the action does not match `effect`, or omits an argument that it needs."""
    bindings = match_atom(effect.action, args, {})
    if bindings is None:
        return None
    needed = {*effect.fluent.args, *(arg for term in effect.body for arg in term.arguments)}
    if any(variable in needed and variable not in bindings for variable in effect.action.variables):
        return None
    return match_atom(s.Atom("by", (effect.actor,)), (by or s.SELF,), bindings)


def _needs_fluent_bindings(effect: s.Effect) -> bool:
    """Return whether the conditions use a variable that only the terminated fluent binds."""
    own = set(effect.fluent.variables) - {*effect.action.variables, effect.actor}
    return not effect.initiates and any(arg in own for term in effect.body for arg in term.arguments)


def _has_repeated_variable(instance: EffectInstance) -> bool:
    """A pattern cannot express that two unbound arguments are equal."""
    free = [variable for variable in instance.effect.fluent.variables if variable not in instance.bindings]
    return len(set(free)) < len(free)
