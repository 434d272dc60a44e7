"""A model's spatial statements: its relations and their targets, landmarks and zones."""

import numpy as np

from rules.errors import InputError
from rules.events import get_object_kind
from rules.model import Model
from rules.scenes import MOVEMENTS, NO_VENUE, PERSON_KINDS, Entity, Venue
from rules.spatial_kernels import DEFAULT_KERNELS, build_kernel
from rules.syntax import nodes as s

PERSON = "person"


def venue_of(model: Model | None) -> Venue:
    """Return the venue for `model`. Rules about `shot` with no movement or relation follow the ball."""
    if model is None:
        return NO_VENUE
    landmarks = tuple(
        Entity(x.name, get_object_kind(x.name), *x.point) for x in model.get_statements(s.Landmark)
    )
    actions = set(model.get_names("action"))
    if NO_VENUE.shot in actions or "shot" not in actions:
        return Venue(landmarks)
    reads_players = model.relations or actions.intersection(MOVEMENTS)
    return Venue(landmarks, "shot", follows_ball=bool(model.get_statements(s.Rule)) and not reads_players)


class Layout:
    def __init__(self, model: Model) -> None:
        self.venue = venue_of(model)
        statements = {x.relation.name: x for x in model.get_statements(s.Spatial)}
        self.kernels = {
            n: build_kernel(statements[n]) if n in statements else DEFAULT_KERNELS[n] for n in model.relations
        }
        self.landmarks = {x.name: complex(*x.point) for x in model.get_statements(s.Landmark)}
        self.zones = {
            x.name: np.array([complex(*p) for p in x.corners]) for x in model.get_statements(s.Zone)
        }
        self.onsets = model.get_statements(s.Onset)
        # For each relation, the kinds and instances that it is computed for; None means all.
        self.targets: dict[str, frozenset[str] | None] = {}
        for name, mentions in model.relations.items():
            args = [arg for atom in mentions for arg in atom.args or (s.ANY,)]
            has_declared_targets = name in statements and statements[name].relation.args
            targets = frozenset(arg for arg in args if isinstance(arg, str))
            self.targets[name] = targets if has_declared_targets or targets.issuperset(args) else None
        self._kinds = {
            get_object_kind(target) for targets in self.targets.values() for target in targets or ()
        }

    def get_object_name(self, kind: str, id: str) -> str:
        """Return an entity's name in rules. A person has the kind `person`, unless a relation names `kind`."""
        return f"{PERSON if kind in PERSON_KINDS and kind not in self._kinds else kind}#{id}"

    def is_target(self, relation: str, name: str) -> bool:
        targets = self.targets[relation]
        return targets is None or name in targets or get_object_kind(name) in targets

    def check_query(self, atom: s.Atom) -> None:
        """Raise InputError if `atom` would have probability 0 only because its argument is not a target."""
        targets = self.targets.get(atom.name)
        for arg in atom.args if targets is not None else ():
            if (
                isinstance(arg, str)
                and not self.is_target(atom.name, arg)
                and arg not in map(get_object_kind, targets or ())
            ):
                raise InputError(
                    f"the model reads {atom.name} only for {', '.join(sorted(targets or ()))}; "
                    f"add {arg} to its `spatial {atom.name}(...)` statement"
                )
