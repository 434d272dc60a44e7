"""Entry point of the counted-rule search, which uses the model's own rules, if any, as templates."""

from collections.abc import Sequence

from agent.learn.corpus import Episode
from agent.learn.counted.hidden import search_hidden_rules
from agent.learn.counted.observed import is_fully_observed, search_observed_rules
from agent.learn.counted.timeline import EventTimeline
from agent.learn.result import Progress
from agent.learn.weights.fit import require_actions
from agent.learn.weights.initialization import initialize_parameters
from rules.load import build_model
from rules.model import Model


def discover(model: Model, episodes: Sequence[Episode], progress: Progress | None = None) -> Model:
    """Add, edit and remove counted rules while the penalized likelihood rises, and fit all parameters.

    Frozen rules are unchanged. Rules with conditions, arguments or time limits keep their bodies.
    """
    require_actions(model, episodes)
    explicit_model, report = initialize_parameters(model, episodes), progress or (lambda _: None)
    if not is_fully_observed(explicit_model):
        return search_hidden_rules(explicit_model, episodes, report)
    timeline = EventTimeline.from_episodes(explicit_model.get_names("action"), episodes)
    return build_model(search_observed_rules(explicit_model, timeline, report), model.source)
