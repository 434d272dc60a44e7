"""One stream's details at one instant, truncated for display."""

from collections.abc import Mapping
from heapq import nlargest

from agent.mind.explain.inspector import StreamDetails
from agent.view.timeline import Document

_MIN_VALUE = 0.005
_MAX_ROWS = 6
_MAX_FLUENTS = 40


def _select_largest_values(values: Mapping[str, float], count: int) -> list[tuple[str, float]]:
    largest = nlargest(count, values.items(), key=lambda pair: pair[1])
    return [(name, round(value, 3)) for name, value in largest if value >= _MIN_VALUE]


def build_detail_sample(details: StreamDetails, t: float, latent_types: list[str]) -> Document:
    belief = details.belief
    type_indices = {name: index for index, name in enumerate(latent_types)}
    likely = {verdict.name for verdict in details.intentions if (verdict.p or 0) >= 0.05}
    return {
        "t": t,
        "atoms": _select_largest_values(belief.intentions, _MAX_ROWS),
        "next": _select_largest_values(belief.next.p, _MAX_ROWS),
        "next_t": belief.next.t,
        "ahead": belief.ahead,
        "fluents": sorted(_select_largest_values(belief.fluents, _MAX_FLUENTS)),
        "omitted_fluent_count": max(sum(p >= _MIN_VALUE for p in belief.fluents.values()) - _MAX_FLUENTS, 0),
        "rules": _select_largest_values(belief.rules or {}, _MAX_ROWS),
        "grid": [
            (
                cell.t,
                cell.until,
                [(type_indices[name], p) for name, p in _select_largest_values(cell.p, _MAX_ROWS)],
            )
            for cell in belief.grid or ()
        ],
        "plans": [plan for plan in details.plans if plan.intention in likely][:3],
        "intentions": details.intentions,
        "assists": details.assists,
    }
