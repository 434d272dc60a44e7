"""Multi-head attention from grid cells to the surrounding actions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import gelu, pad

from agent.learn.batch import encode_episodes
from agent.learn.encoder.timeline import GridTimeline
from rules.compiler.program import Program
from rules.compiler.tables import NONE
from rules.events import MAX_ARGS, get_effective_time, get_object_kind

CONTEXT = 8  # actions that a cell attends to on each side; the bound keeps the cost linear
_SIZE, _HEADS, _FREQUENCIES = 32, 4, 6
_TIMES = 3  # time features per cell
_CHUNK_SIZE = 4096
MASKED_LOGIT = -1e4


def select_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


class EncoderInputs(NamedTuple):
    """A timeline as tensors. Times are doubles, since Unix times need that precision."""

    middle: Tensor  # by cell
    times: Tensor  # its width, and the time from its middle back to the episode's start and on to its end
    action_index: Tensor
    has_action: Tensor  # whether an action ends it
    bounds: Tensor  # its episode's first action and the one after its last
    offset: Tensor  # by cell and mental event: the logit for a rate of one per second
    t: Tensor  # by action, with one padding row at the end
    kind: Tensor
    objects: Tensor
    filtered: Tensor  # the tracker's belief in each intention, then in none


def build_inputs(program: Program, timeline: GridTimeline, device: torch.device) -> EncoderInputs:
    names, cells, width = program.names, timeline.cells, timeline.widths
    episode, has_action, middle = cells["episode"], cells["action"] != NONE, cells["t"] + width / 2
    start = cells["t"][timeline.first_cell[episode]]
    end = cells["until"][timeline.first_cell[episode + 1] - 1]
    offset = np.where(cells["open"], np.log(np.maximum(width, 1e-30)), MASKED_LOGIT)[:, None]
    offset = offset.repeat(len(names.latent_types), 1)
    if program.model.settings.pace:
        offset[:, : len(names.intentions)] = np.where(has_action, 0.0, MASKED_LOGIT)[:, None]
    objects = np.zeros((len(timeline.actions), MAX_ARGS), np.int64)
    for row, action in zip(objects, timeline.actions, strict=True):
        row[: len(action.args)] = [names.objects.get(get_object_kind(arg), 0) for arg in action.args]
    active = np.zeros((len(timeline.actions), 0))
    if names.intentions:
        batch = encode_episodes(program, timeline.episodes)
        active = batch.run_filter(program.tables, active=True).active[batch.actions]
    filtered = np.column_stack([active, np.maximum(1 - active.sum(1), 0)])
    by_cell: list[NDArray[Any]] = [
        middle,
        np.column_stack([width, middle - start, end - middle]).astype(np.float32),
        cells["action_index"].copy(),
        has_action,
        timeline.first_action[np.column_stack([episode, episode + 1])],
        offset.astype(np.float32),
    ]
    t = np.array([get_effective_time(action) for action in timeline.actions], float)
    by_action = t, cells["action"][has_action], objects, filtered.astype(np.float32)
    padded = [np.concatenate([a, np.zeros((1, *a.shape[1:]), a.dtype)]) for a in by_action]
    return EncoderInputs(*(torch.tensor(array, device=device) for array in by_cell + padded))


class EncoderOutput(NamedTuple):
    mental: Tensor  # by cell: the log probability of no event, then of each mental event or onset
    active: Tensor  # the log probability of each intention, then of none, at the cell's action
    attention: Tensor  # by cell, head and neighbour; the remainder to 1 is the null slot's
    neighbours: Tensor  # by cell, the actions attended to, or NONE


class AttentionEncoder(nn.Module):
    """If `causal`, a cell attends to nothing after the next action.

    The attribute names of modules, parameters and buffers are the tensor names in saved files.
    """

    scale: Tensor
    labelled: Tensor

    def __init__(self, program: Program, scale: float = 1.0, causal: bool = False) -> None:
        super().__init__()
        names, self.causal = program.names, causal
        self.register_buffer("scale", torch.tensor(scale))  # the median gap between actions
        self.register_buffer("labelled", torch.tensor(False))  # whether `active` was trained
        self.kinds = nn.Embedding(names.first_latent, _SIZE)
        self.things = nn.EmbeddingBag(names.n_kinds, _SIZE, mode="sum", padding_idx=0)
        self.beliefs = nn.Linear(len(names.intentions) + 2, _SIZE, bias=False)
        self.ranks = nn.Parameter(torch.zeros(2 * CONTEXT, _SIZE))
        self.lags = nn.Linear(2 * _FREQUENCIES, _SIZE)
        self.cell = nn.Linear(2 * _FREQUENCIES * _TIMES + 2 * _SIZE, _SIZE)
        self.queries = nn.Linear(_SIZE, _HEADS * _SIZE)
        self.preferred_ranks = nn.Parameter(
            -(torch.arange(2.0 * CONTEXT) - CONTEXT).abs().repeat(_HEADS, 1) / 2
        )
        self.feed_forward = nn.Sequential(nn.Linear((_HEADS + 1) * _SIZE, 2 * _SIZE), nn.GELU())
        self.mental = nn.Linear(2 * _SIZE, len(names.latent_types))
        self.active = nn.Linear(2 * _SIZE, len(names.intentions) + 1)
        with torch.no_grad():
            for weights in (self.things.weight, self.active.weight, self.active.bias):
                weights.zero_()
            self.kinds.weight *= 0.5
            rates = program.tables[0]["base"][
                names.first_latent : names.first_latent + len(names.latent_types)
            ]
            self.mental.bias.copy_(torch.tensor(rates.tolist()).clamp(min=1e-9).log())

    def _encode_time(self, seconds: Tensor) -> Tensor:
        """Return sinusoidal features of asinh-compressed `seconds`, which cover all time scales."""
        frequencies = 2.0 ** torch.arange(-2, _FREQUENCIES - 2, device=seconds.device)
        phase = torch.asinh(seconds / self.scale)[..., None] * frequencies
        return torch.cat([phase.sin(), phase.cos()], -1)

    def _embed_actions(self, inputs: EncoderInputs, actions: Tensor) -> Tensor:
        distinct, inverse = torch.unique(actions, return_inverse=True)
        belief = inputs.filtered[distinct]
        belief = torch.cat([belief, belief.amax(1, keepdim=True)], 1)
        embedded = (
            self.kinds(inputs.kind[distinct]) + self.things(inputs.objects[distinct]) + self.beliefs(belief)
        )
        return nn.functional.embedding(inverse, embedded)

    def forward(self, inputs: EncoderInputs, cells: Tensor) -> EncoderOutput:
        ranks = torch.arange(-CONTEXT, 1 if self.causal else CONTEXT, device=cells.device)
        actions, bounds = inputs.action_index[cells, None] + ranks, inputs.bounds[cells]
        visible = (bounds[:, :1] <= actions) & (actions < bounds[:, 1:])
        actions = actions.masked_fill(~visible, NONE)
        lags = ((inputs.t[actions] - inputs.middle[cells, None]) * visible).float()
        tokens = self._embed_actions(inputs, actions) + self.ranks[: len(ranks)]
        tokens = gelu(tokens + self.lags(self._encode_time(lags))) * visible[..., None]
        times = inputs.times[cells]
        if self.causal:
            times = pad(times[:, :-1], (0, 1))
        either_side = tokens[:, CONTEXT - 1 : CONTEXT + 1].flatten(1)
        cell = gelu(self.cell(torch.cat([self._encode_time(times).flatten(1), either_side], 1)))
        # The key and value projections are absorbed into the adjacent layers, which is much cheaper.
        queries = self.queries(cell).unflatten(1, (_HEADS, _SIZE))
        scores = queries @ tokens.mT / _SIZE**0.5 + self.preferred_ranks[:, : len(ranks)]
        # A null slot lets a head count actions as well as average them.
        attention = pad(scores.masked_fill(~visible[:, None], MASKED_LOGIT), (0, 1)).softmax(-1)[..., :-1]
        hidden = self.feed_forward(torch.cat([cell, (attention @ tokens).flatten(1)], 1))
        mental = pad(self.mental(hidden) + inputs.offset[cells], (1, 0)).log_softmax(1)
        # The first head also averages the filter's beliefs, so that few labels suffice.
        mixed = (attention[:, :1] @ inputs.filtered[actions])[:, 0]
        active = (self.active(hidden) + (mixed + 1e-4).log()).log_softmax(1)
        return EncoderOutput(mental, active, attention, actions)

    def encode_chunks(self, inputs: EncoderInputs, cells: Tensor) -> Iterator[tuple[Tensor, EncoderOutput]]:
        for chunk in torch.split(cells, _CHUNK_SIZE):
            with torch.no_grad():
                encoded = self(inputs, chunk)
            yield chunk, encoded
