"""Checks of spatial kernels, landmarks, zones and the actions that relations perform."""

from rules import spatial_kernels
from rules.checks.checker import Checker
from rules.events import get_object_kind
from rules.syntax import nodes as s
from rules.syntax.source import suggest_name

_MAX_CORNERS = 256


def _check_relation(checker: Checker, atom: s.Atom) -> None:
    known = ", ".join(spatial_kernels.DEFAULT_KERNELS)
    hint = suggest_name(atom.name, spatial_kernels.DEFAULT_KERNELS) or f"; choose from {known}"
    checker.require(
        atom.name in spatial_kernels.DEFAULT_KERNELS, f"{atom.name} is not a spatial relation{hint}", atom
    )
    checker.require(
        atom.name in checker.model.relations, f"{atom.name} is built in; drop its declaration", atom
    )


def check_relation_targets(checker: Checker) -> None:
    zones = [zone.name for zone in checker.model.get_statements(s.Zone)]
    for atom in checker.model.relations.get(spatial_kernels.ZONE_RELATION, ()):
        checker.require(bool(zones), "declare a zone, as in `zone porch: (0, 0), (2, 0), (2, 2).`", atom)
        for name in (arg for arg in atom.args if isinstance(arg, str)):
            known = name in zones or name in map(get_object_kind, zones)
            checker.require(known, f"{name} is not a zone{suggest_name(name, zones)}", atom)


def check_spatial_statement(checker: Checker, statement: s.Spatial) -> None:
    atom = statement.relation
    _check_relation(checker, atom)
    checker.require_once(("spatial", atom.name), f"the kernel of {atom.name}")
    checker.require(all(isinstance(arg, str) for arg in atom.args), "name kinds or objects, not variables")
    units = spatial_kernels.UNITS[spatial_kernels.DEFAULT_KERNELS[atom.name].measure]
    for quantity in filter(None, (statement.edge, statement.soft)):
        checker.require(quantity[1] in units, f"give {atom.name} in {' or '.join(units)}, as in 2{units[0]}")
    if statement.within:
        checker.require(atom.name != spatial_kernels.ZONE_RELATION, "a zone has no `within`")
        checker.require(statement.within[1] == "m", "give `within` in metres, as in 5m")
        checker.require_range(statement.within[0], 0.01, 1e6, "within")
    checker.require_range(statement.edge[0] if statement.edge else None, -1e6, 1e6, "the edge")
    checker.require_range(statement.soft[0] if statement.soft else None, 1e-6, 1e6, "soft")


def _check_coordinates(checker: Checker, subject: str, points: tuple[s.Point, ...]) -> None:
    checker.require_once(("coordinates", subject), subject)
    is_valid = all(abs(axis) <= 1e8 for point in points for axis in point)
    checker.require(is_valid, "give coordinates in metres, up to 100,000 km")


def check_landmark(checker: Checker, landmark: s.Landmark) -> None:
    _check_coordinates(checker, f"the landmark {landmark.name}", (landmark.point,))


def check_zone(checker: Checker, zone: s.Zone) -> None:
    _check_coordinates(checker, f"the zone {zone.name}", zone.corners)
    checker.require(3 <= len(set(zone.corners)) <= _MAX_CORNERS, f"a zone has 3 to {_MAX_CORNERS} corners")


def check_onset(checker: Checker, onset: s.Onset) -> None:
    _check_relation(checker, onset.relation)
    checker.require_declaration(onset.relation, "fluent")
    checker.require_declaration(onset.action, "action")
    checker.require_all_arguments(onset.action)
    checker.require_bound(onset.action, [onset.relation], "the relation")
