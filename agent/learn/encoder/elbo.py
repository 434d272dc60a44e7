"""The evidence lower bound: E log p(actions, mental history) - E log q(mental history)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import gumbel_softmax, one_hot

from agent.learn.batch import encode_episodes
from agent.learn.corpus import Episode
from agent.learn.encoder.decoder import Decoder
from agent.learn.encoder.network import AttentionEncoder, EncoderInputs
from agent.learn.encoder.windows import DecoderWindow
from rules.compiler.program import Program


def compute_log_likelihood(program: Program, episodes: Sequence[Episode]) -> float:
    """Return the filter's log likelihood, which the ELBO bounds."""
    return float(encode_episodes(program, episodes).run_filter(program.tables).log_likelihood.sum())


def sample_elbo(decoder: Decoder, window: DecoderWindow, log_p: Tensor, temperature: float) -> Tensor:
    """Return a one-sample ELBO of the scored cells. The history is relaxed unless `temperature` is 0."""
    probabilities = log_p.exp()
    if temperature:
        history = gumbel_softmax(log_p, temperature)
    else:
        history = one_hot(torch.multinomial(probabilities, 1)[:, 0], probabilities.shape[1]).float()
    joint: Tensor = decoder(window, history[:, 1:], probabilities[:, 1:])
    # The decoder gives a density in time, so q spreads each event evenly over its cell.
    spread = probabilities[:, 1:].sum(1) * window.width.clamp(min=1e-30).log()
    entropy = spread - (probabilities * log_p).sum(1)
    return ((joint + entropy) * window.scored).sum()


@torch.no_grad()
def estimate_total_elbo(
    encoder: AttentionEncoder,
    decoder: Decoder,
    inputs: EncoderInputs,
    windows: list[DecoderWindow],
    draws: int,
) -> float:
    total = 0.0
    for window in windows:
        log_p = encoder(inputs, window.cells).mental
        total += sum(float(sample_elbo(decoder, window, log_p, 0.0)) for _ in range(draws)) / draws
    return total
