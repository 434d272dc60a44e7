"""Neural baselines. They are untrained, which does not change their cost."""

import math
from collections import deque
from collections.abc import Callable

import torch
lazy from easy_tpp.config_factory.model_config import ModelConfig
lazy from easy_tpp.model import BaseModel

from rules.events import Action

HIDDEN = 64
HISTORY = 30
TIMES_AHEAD = 96  # at which NHP's intensities are evaluated for its forecast

Step = Callable[[Action], object]


def build_gru(names: list[str], intentions: list[str]) -> Step:
    """The shape of the GRU that accuracy is compared with, as a cell that keeps each stream's state.

    It reads the action, its first object and the gap, and gives the next action, its time and the intention.
    """
    action_indices, objects, streams = {name: n for n, name in enumerate(names)}, {}, {}
    kinds, object_embedding = torch.nn.Embedding(len(names), 32), torch.nn.Embedding(256, 16)
    cell, head = torch.nn.GRUCell(50, HIDDEN), torch.nn.Linear(HIDDEN, len(names) + 1 + len(intentions))

    def run_step(action: Action) -> object:
        state, t, previous_object = streams.get(action.stream) or (None, action.t, None)
        object_index = objects.setdefault(action.args[0], len(objects) % 256) if action.args else 0
        features = torch.tensor([math.log1p(max(action.t - t, 0.0)), object_index == previous_object])
        state = cell(
            torch.cat(
                [
                    kinds.weight[action_indices.get(action.action, 0)],
                    object_embedding.weight[object_index],
                    features,
                ]
            ),
            state,
        )
        streams[action.stream] = state, action.t, object_index
        action_logits, gap, intention_logits = head(state).split([len(names), 1, len(intentions)])
        return (
            dict(zip(names, action_logits.softmax(0).tolist(), strict=True)),
            action.t + math.expm1(gap.item()),
            dict(zip(intentions, intention_logits.softmax(0).tolist(), strict=True)) if intentions else {},
        )

    return run_step


def build_nhp(names: list[str], last_only: bool) -> Step:
    """EasyTPP keeps no state between calls, so it reads the recent history again for each event.

    By default it also forecasts from every event of that history; `last_only` disables that.
    """
    n = len(names)
    config = ModelConfig(
        model_id="NHP", num_event_types=n, num_event_types_pad=n + 1, event_pad_index=n, hidden_size=HIDDEN
    )
    model = BaseModel.generate_model_from_config(config).eval()
    recent = deque([(0.0, 0)] * HISTORY, maxlen=HISTORY)
    width = 0.05
    sample_times = (width * torch.arange(TIMES_AHEAD)).expand(1, HISTORY, -1)

    def run_step(action: Action) -> object:
        recent.append((action.t, names.index(action.action)))
        times, kinds = (torch.tensor([column]) for column in zip(*recent, strict=True))
        gaps = times.diff(prepend=times[:, :1])
        rates = model.compute_intensities_at_sample_times(
            times, gaps, kinds, sample_times, compute_last_step_only=last_only
        )[0, -1]
        survival = (-width * rates.sum(1).cumsum(0)).exp()
        return (width * survival @ rates).tolist(), width * (survival > 0.5).sum().item()

    return run_step
