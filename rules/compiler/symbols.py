"""The integer ids of a model's symbols."""

from collections.abc import Iterator, Mapping
from typing import Any

from rules import limits
from rules.events import MAX_ARGS, get_object_kind
from rules.model import Model
from rules.syntax import nodes as s

Tables = Any  # one record of rules.compiler.tables.ModelTables
Scope = Mapping[s.Variable, int]


class SymbolTable:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.actions = model.get_names("action")
        self.intentions = model.get_names("intention")
        self.latent_types = model.get_names("intention", "mental")
        self.first_latent = len(self.actions) + 1
        predicates = [*self.actions, "_", *self.latent_types, *model.get_names("fluent")]
        self.predicate = {name: index for index, name in enumerate(predicates)}
        self.idle = len(predicates)
        self.times = sorted(
            {term.minutes for rule in model.get_statements(s.Rule) for term in rule.body if term.minutes}
        )
        self.check_limit(len(self.times), limits.TIMES_OF_DAY, "different times of day")
        self.types = list(dict.fromkeys(name for symbol in model.symbols.values() for name in symbol.types))
        self.check_limit(len(self.types), limits.TYPES, "types")
        self.typed_constants = list(dict.fromkeys(self._list_typed_constants()))
        kinds = list(dict.fromkeys(get_object_kind(name) for _, name in self.typed_constants))
        self.check_limit(len(kinds), limits.KINDS - 1, "kinds of object")
        self.objects = {kind: index for index, kind in enumerate(kinds, 1)}
        self.n_kinds = len(kinds) + 1
        instances = dict.fromkeys(name for _, name in self.typed_constants if name not in self.objects)
        self.check_limit(len(instances), limits.INSTANCES, "named instances")
        for serial, name in enumerate(instances, 1):
            self.objects[name] = serial * limits.KINDS + self.objects[get_object_kind(name)]

    def check_limit(
        self, count: int, limit: int, what: str, location: s.SourceLocation | None = None
    ) -> None:
        if count > limit:
            raise self.model.source.build_error(
                location or s.SourceLocation(), f"too many {what}: the limit is {limit:,}"
            )

    def get_latent_type(self, atom: s.Atom) -> int:
        return self.predicate[atom.name] - self.first_latent

    def encode_args(self, atom: s.Atom, scope: Scope) -> list[int]:
        """Return the atom's argument pattern. A variable outside `scope` matches anything."""
        args = [self.objects[arg] if isinstance(arg, str) else -1 - scope.get(arg, -1) for arg in atom.args]
        return args + [0] * (MAX_ARGS - len(args))

    def _list_typed_constants(self) -> Iterator[tuple[str, str]]:
        for statement in self.model.statements:
            if isinstance(statement, s.Kinds):
                yield from ((statement.type, kind) for kind in statement.kinds)
            for atom in _list_matched_atoms(statement):
                if atom.args:
                    typed_constants = zip(self.model.symbols[atom.name].types, atom.args, strict=True)
                    yield from ((name, arg) for name, arg in typed_constants if isinstance(arg, str))


def _list_matched_atoms(statement: s.Statement) -> list[s.Atom]:
    """Return the atoms that the kernel matches against objects."""
    match statement:
        case s.Rule(_, head, body):
            return [head, *(atom for term in body for atom in term.atoms)]
        case s.Plan(_, steps):
            return s.list_step_atoms(steps)
        case s.Completion(action):
            return [action]
    return []
