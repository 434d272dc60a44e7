"""Annotates each fitted statement with its standard errors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from agent.learn.batch import Floats
from agent.learn.corpus import Episode
from agent.learn.weights.initialization import is_base_rate
from agent.learn.weights.parameters import ParameterVector
from agent.learn.weights.scoring import PRIOR_WIDTH
from rules.syntax import nodes as s

_MARK = "fit: "
_LABELS = {"value": "", "weight": "", "factors": "", "steps": "step ", "seconds": "within "}


def set_fit_note(statement: s.Statement, support: str) -> s.Statement:
    """Replace an earlier fit's part of the note with `support`, and keep the author's comment."""
    comment = statement.note.partition(_MARK)[0].rstrip("; ")
    return replace(statement, note=f"{comment}; {_MARK}{support}" if comment else _MARK + support)


def annotate_statements(
    vector: ParameterVector, x: Floats, errors: Floats, episodes: Sequence[Episode]
) -> list[s.Statement]:
    statements = list(vector.build_model(x, digits=3).statements)
    counts = Counter(action.action for episode in episodes for action in episode.actions)
    parts: dict[int, list[str]] = defaultdict(list)
    for parameter, value, error in zip(vector.parameters, x, errors, strict=True):
        name = str(parameter.path[-1 if parameter.path[0] == "body" else 0])
        label = _LABELS.get(name, f"{name} ")
        relative = error * (1 - parameter.decode_value(value) / parameter.ceiling if parameter.ceiling else 1)
        is_uncertain = error > PRIOR_WIDTH / 2
        parts[parameter.statement].append(
            label + ("little evidence" if is_uncertain else f"±{max(relative, 0.01):.0%}")
        )
    for index, support in parts.items():
        statement = statements[index]
        if (
            isinstance(statement, s.Rule)
            and is_base_rate(statement)
            and vector.model.get_sort(statement.head) == "action"
        ):
            support.append(f"seen {counts[statement.head.name]:,} times")
        statements[index] = set_fit_note(statement, ", ".join(support))
    return statements
