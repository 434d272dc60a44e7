"""Net utility of the assists that have a `need`, beside a table on the last action."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from agent.learn.corpus import Episode
from agent.learn.evaluation.predictions import EpisodePredictions
from agent.learn.needs import NeedOffer, compute_baseline_offers, score_offers
from agent.mind.decide.rules import CompiledAssistRule, compile_assist_rule
from agent.mind.messages import Assist
from rules.model import Model
from rules.syntax import nodes as s
from rules.unify import UNKNOWN, ground_arguments, match_atom


def score_needs(
    model: Model,
    episodes: Sequence[Episode],
    predictions: Sequence[EpisodePredictions],
    train: Sequence[Episode] | None,
    baselines: bool,
) -> dict[str, dict[str, float]]:
    """Return the figures by method, for the action and window of the model's first `need`."""
    rules = [compile_assist_rule(model, statement) for statement in model.get_statements(s.AssistRule)]
    query = next((rule.need for rule in rules if rule.need), None)
    if query is None:
        return {}
    rules_by_text = {rule.text: rule for rule in rules if rule.need == query}
    # Episodes of one stream may have overlapping times, so each is scored under its own index.
    numbered = [Episode(str(index), episode.events) for index, episode in enumerate(episodes)]
    actions = [replace(action, stream=episode.stream) for episode in numbered for action in episode.actions]
    offers = {
        "model": [
            NeedOffer(
                episode.stream,
                start.t,
                _get_object(rule, start),
                start.p,
                own.cancel_times.get(start.id, math.inf),
            )
            for episode, own in zip(numbered, predictions, strict=True)
            for start, _ in own.assist_starts
            if start.because and (rule := rules_by_text.get(start.because[0].rule))
        ]
    }
    window = query.action, query.lead_time, query.horizon
    waste_cost = model.settings.waste_cost
    if baselines:
        offers["table"] = compute_baseline_offers(train, numbered, *window, waste_cost)
    figures = {}
    for method, method_offers in offers.items():
        scores = score_offers(method_offers, actions, *window, waste_cost)
        values = {
            "needs": scores.need_count,
            "need_assists": scores.offer_count,
            "net_utility": scores.net_utility,
            "need_precision": scores.precision,
            "need_recall": scores.recall,
            "need_mean_p": scores.mean_p,
            "need_lead_s": scores.median_lead_time,
        }
        figures[method] = {name: round(value, 4) for name, value in values.items() if value is not None}
    return figures


def _get_object(rule: CompiledAssistRule, start: Assist) -> str:
    """Return the first argument of the needed action."""
    atom = next(term.atoms[0] for term in rule.conditions if term.kind == "need")
    return next(iter(ground_arguments(atom, match_atom(rule.statement.head, start.args, {}) or {})), UNKNOWN)
