"""Each relation is a logistic step in one measure, centred on `edge`, with the scale `soft`."""

from dataclasses import dataclass, replace
from math import inf, pi, radians

from rules.syntax import nodes as s

ZONE_RELATION = "in_zone"

UNITS = {"distance": ("m",), "depth": ("m",), "angle": ("deg",), "closing": ("m/s", "km/h", "mph")}


@dataclass(frozen=True, slots=True)
class Kernel:
    """In metres, radians and seconds. The relation holds while `sign` x (measure - edge) is above 0."""

    measure: str
    sign: int
    edge: float
    soft: float
    towards: complex = 1  # in the person's frame: where an angle is measured from, or the sign of a speed
    within: float = inf


DEFAULT_KERNELS = {
    "near": Kernel("distance", -1, 1.5, 0.25),
    "in_front": Kernel("angle", -1, pi / 4, radians(8)),
    "on_left": Kernel("angle", -1, pi / 4, radians(8), 1j),
    "on_right": Kernel("angle", -1, pi / 4, radians(8), -1j),
    "behind": Kernel("angle", -1, pi / 4, radians(8), -1),
    "approaching": Kernel("closing", 1, 0.5, 0.1),
    "moving_away": Kernel("closing", 1, 0.5, 0.1, -1),
    ZONE_RELATION: Kernel("depth", 1, 0.0, 0.1),
}


def build_kernel(statement: s.Spatial) -> Kernel:
    quantities = {"edge": statement.edge, "soft": statement.soft, "within": statement.within}
    values: dict[str, float] = {name: x[0] * s.SI_UNITS[x[1]] for name, x in quantities.items() if x}
    return replace(DEFAULT_KERNELS[statement.relation.name], **values)  # type: ignore[arg-type]


def build_statement(relation: s.Atom, kernel: Kernel) -> s.Spatial:
    """Return the statement that declares `kernel`.

    >>> build_statement(s.Atom("behind"), DEFAULT_KERNELS["behind"]).edge
    (45.0, 'deg')
    """
    unit = UNITS[kernel.measure][0]
    edge, soft = ((float(f"{x / s.SI_UNITS[unit]:.3g}"), unit) for x in (kernel.edge, kernel.soft))
    return s.Spatial(relation, edge, soft, (kernel.within, "m") if kernel.within < inf else None)
