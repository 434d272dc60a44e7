"""A model: its statements, its symbol table, and the defaults of omitted values."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from hashlib import sha256
from typing import Any

from rules.events import get_object_kind
from rules.spatial_kernels import DEFAULT_KERNELS as RELATIONS
from rules.syntax import nodes as s
from rules.syntax.source import Source

DEFAULT_DURATION = 300.0
DEFAULT_DECAY = 5.0
DEFAULT_PREFERENCE = 4.0


@dataclass(frozen=True)
class Settings:
    format: float = s.FORMAT
    grid: float = 1.0
    resolution: float = 0.0
    pace: float = 0.0
    focus: float = 2
    trust: float = 1.0
    hints: float = 0.5
    threshold: float = 0.8
    release: float = 0.4
    skip: float = 0.05
    hypotheses: float = 64
    timezone: str = "UTC"
    waste_cost: float = 1.0


@dataclass(frozen=True)
class Symbol:
    """A declared name. `lasts` and `threshold` matter for intentions only."""

    name: str
    sort: str
    types: tuple[str, ...]
    lasts: float
    threshold: float


def compute_hash(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]


class Model:
    """Statements with look-up methods. `rules.load` builds validated instances."""

    def __init__(
        self,
        statements: Iterable[s.Statement],
        source: Source | None = None,
        weight_files: Mapping[str, bytes] = frozendict(),
    ) -> None:
        self.weight_files = dict(weight_files)  # the contents of the files that statements name
        self.statements = tuple(statements)
        self.source = source or Source()
        setting_names = {field.name for field in fields(Settings)}
        values: dict[str, Any] = {
            x.name: x.value for x in self.get_statements(s.Setting) if x.name in setting_names
        }
        self.settings = Settings(**values)
        self.noise = next(iter(self.get_statements(s.Noise)), s.Noise())

    def get_statements[S](self, kind: type[S]) -> list[S]:
        return [statement for statement in self.statements if isinstance(statement, kind)]

    @cached_property
    def relations(self) -> dict[str, list[s.Atom]]:
        """The spatial relations in use, each with its atoms. A declared name shadows a built-in relation."""
        declared_names = {atom.name for x in self.get_statements(s.Declaration) for atom in x.atoms}
        declared_names.update(x.fluent.name for x in self.get_statements(s.SignalFluent))
        atoms = [x.relation for x in self.statements if isinstance(x, s.Spatial | s.Onset)]
        atoms += [atom for x in self.statements for term in getattr(x, "body", ()) for atom in term.atoms]
        mentions: dict[str, list[s.Atom]] = {}
        for atom in atoms:
            if atom.name in RELATIONS and atom.name not in declared_names:
                mentions.setdefault(atom.name, []).append(atom)
        return mentions

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        signalled = [s.Declaration("fluent", (x.fluent,)) for x in self.get_statements(s.SignalFluent)]
        spatial = s.Declaration("fluent", tuple(s.Atom(name, ("entity",)) for name in self.relations))
        return {
            atom.name: Symbol(
                atom.name,
                declared.sort,
                tuple(map(str, atom.args)),
                declared.lasts or DEFAULT_DURATION,
                declared.threshold or self.settings.threshold,
            )
            for declared in (*self.get_statements(s.Declaration), *signalled, spatial)
            for atom in declared.atoms
        }

    @property
    def has_timezone(self) -> bool:
        return any(setting.name == "timezone" for setting in self.get_statements(s.Setting))

    @property
    def uses_time_of_day(self) -> bool:
        terms = (term for x in self.statements for term in getattr(x, "body", ()))
        return bool(self.learned_needs) or any(term.kind == "time" for term in terms)

    def get_names(self, *sorts: str) -> list[str]:
        return [name for sort in sorts for name, symbol in self.symbols.items() if symbol.sort == sort]

    def get_sort(self, atom: s.Atom) -> str:
        return self.symbols[atom.name].sort

    @cached_property
    def hash(self) -> str:
        """Identifies the model in messages. The text includes the hash of each weight file."""
        return compute_hash((self.source.text or repr(self.statements)).encode(errors="surrogatepass"))

    @cached_property
    def learned_needs(self) -> dict[str, s.LearnedNeed]:
        return {need.action.name: need for need in self.get_statements(s.LearnedNeed)}

    @cached_property
    def learned_request(self) -> s.LearnedRequest | None:
        return next(iter(self.get_statements(s.LearnedRequest)), None)

    @cached_property
    def planned_actions(self) -> set[str]:
        return {atom.name for plan in self.get_statements(s.Plan) for atom in s.list_step_atoms(plan.steps)}

    @cached_property
    def branching_arguments(self) -> set[tuple[str, int]]:
        """The actions and argument positions for which plan steps name several objects, which select a branch."""
        objects: dict[tuple[str, int], set[str]] = {}
        for plan in self.get_statements(s.Plan):
            for atom in s.list_step_atoms(plan.steps):
                for position, arg in enumerate(atom.args):
                    if isinstance(arg, str):
                        objects.setdefault((atom.name, position), set()).add(arg)
        return {argument for argument, names in objects.items() if len(names) > 1}

    @cached_property
    def known_objects(self) -> dict[str, dict[int, set[str]]]:
        """By action and argument position, the object kinds that plans and `kind` statements name.

        A position is left out if it is open to any object: no `kind` statement lists its type, and plans either
        name no object there or have a variable there.
        """
        by_type: dict[str, set[str]] = {}
        for statement in self.get_statements(s.Kinds):
            by_type.setdefault(statement.type, set()).update(map(get_object_kind, statement.kinds))
        listed_types = set(by_type)
        named_positions, variable_positions = set(), set()
        for plan in self.get_statements(s.Plan):
            for atom in s.list_step_atoms(plan.steps):
                for position, arg in enumerate(atom.args):
                    if isinstance(arg, str):
                        named_positions.add((atom.name, position))
                        by_type.setdefault(self.symbols[atom.name].types[position], set()).add(
                            get_object_kind(arg)
                        )
                    else:
                        variable_positions.add((atom.name, position))
        closed_positions = named_positions - variable_positions
        return {
            action: {
                position: by_type[type_name]
                for position, type_name in enumerate(self.symbols[action].types)
                if type_name in listed_types or (action, position) in closed_positions
            }
            for action in self.get_names("action")
        }

    @cached_property
    def resources(self) -> list[str]:
        return [atom.name for statement in self.get_statements(s.Resources) for atom in statement.names]

    @cached_property
    def fluent_dependencies(self) -> dict[str, set[str]]:
        """For each derived fluent, the fluents that it depends on, transitively."""
        dependencies: dict[str, set[str]] = {}
        for rule in self.get_statements(s.Derived):
            dependencies.setdefault(rule.fluent.name, set()).update(
                a.name for term in rule.body for a in term.atoms
            )
        for intermediate, transitive in dependencies.items():
            for names in dependencies.values():
                if intermediate in names:
                    names |= transitive
        return dependencies

    def is_event(self, term: s.Term) -> bool:
        """Return whether `term` matches and counts events, as opposed to testing the current state."""
        if term.kind == "atom":
            return self.get_sort(term.atoms[0]) != "fluent"
        return term.kind in s.ORDERS or term.kind == "within"

    def is_counted(self, rule: s.Rule) -> bool:
        return any(map(self.is_event, rule.body))

    @cached_property
    def _time_scale(self) -> float:
        """The shortest intention duration, which scales the default rates."""
        return min((self.symbols[name].lasts for name in self.get_names("intention")), default=10.0)

    def get_default_base_rate(self, name: str) -> float:
        symbol = self.symbols[name]
        return 0.25 / symbol.lasts if symbol.sort == "intention" else 1 / self._time_scale

    def get_weight(self, statement: s.Rule | s.Plan | s.Completion | s.Effect | s.Initially) -> float:
        """Return the weight as written, or its default."""
        if statement.weight is not None:
            return statement.weight
        if isinstance(statement, s.Plan):
            return 4 * len(s.list_step_atoms(statement.steps)) / self.symbols[statement.head.name].lasts
        if not isinstance(statement, s.Rule):
            return 1.0
        if statement.effect != "add":
            return DEFAULT_PREFERENCE
        if self.is_counted(statement):
            return 0.5 / (statement.decay or DEFAULT_DECAY)
        return self.get_default_base_rate(statement.head.name) * (10 if statement.body else 1)
