"""The rule generator: a transformer that decodes a rule from the term probabilities before an action.

A rule's tokens are its head, its terms in any order, and an end token.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from agent.learn.batch import Floats, Singles
from agent.learn.spatial.choice_model import ChoiceRule
from agent.learn.spatial.selection import MAX_TERMS

_WIDTH, _HEADS = 32, 2
_LEARNING_RATE = 0.01
_LENGTH = MAX_TERMS + 2
# Terms are sampled by their probability relative to its mean plus this, or negations would dominate.
_SMOOTHING = 0.02
_PADDING = -100  # what cross_entropy ignores
# For exploration: the fraction of tokens sampled uniformly, and of end tokens suppressed.
_UNIFORM_FRACTION, _CONTINUE_FRACTION = 0.5, 0.6
_SINGLE_TERM_FRACTION = 0.8


class _GeneratorNetwork(nn.Module):
    def __init__(self, n_terms: int, n_tokens: int) -> None:
        super().__init__()
        self.situation = nn.Linear(n_terms, _WIDTH)
        self.tokens = nn.Embedding(n_tokens, _WIDTH)
        self.positions = nn.Parameter(0.1 * torch.randn(_LENGTH, _WIDTH))
        self.layer = nn.TransformerEncoderLayer(
            _WIDTH, _HEADS, 2 * _WIDTH, 0.0, batch_first=True, norm_first=True
        )
        self.next = nn.Linear(_WIDTH, n_tokens)

    def forward(self, situations: Tensor, tokens: Tensor) -> Tensor:
        """Return logits for the token after the situation and after each of `tokens`."""
        x = torch.cat([self.situation(situations)[:, None], self.tokens(tokens.clamp(min=0))], dim=1)
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        scores: Tensor = self.next(self.layer(x + self.positions[: x.shape[1]], mask, is_causal=True))
        return scores


class RuleGenerator:
    """A situation holds each term's probability. Tokens are the terms, then the heads, then the end token."""

    def __init__(self, mean_situation: Singles, n_actions: int, rng: np.random.Generator) -> None:
        n_terms, self._mean_situation = len(mean_situation), mean_situation
        torch.set_num_threads(1)  # The network is too small to gain from threads.
        self._n_terms, self._end, self._rng = n_terms, n_terms + n_actions, rng
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(1 << 31)))
            self._network = _GeneratorNetwork(n_terms, self._end + 1)
        self._optimiser = torch.optim.Adam(self._network.parameters(), _LEARNING_RATE)

    @torch.no_grad()
    def sample_rules(self, situations: Singles, prompts: Sequence[ChoiceRule] = ()) -> list[ChoiceRule]:
        """Sample one rule per situation from the terms that may hold in it, starting with its prompt if given."""
        n, inputs = len(situations), torch.from_numpy(situations)
        forced = np.full((n, _LENGTH), _PADDING)
        for row, (head, body) in zip(forced, prompts, strict=False):
            row[: len(body) + 1] = [self._n_terms + head, *self._rng.permutation(body)]
        prompt_length = np.maximum((forced != _PADDING).sum(axis=1), 1)
        # Most prompts are extended by one term only, whose gain decides whether a later round continues.
        single_term = np.flatnonzero(self._rng.random(len(prompts)) < _SINGLE_TERM_FRACTION)
        forced[single_term, prompt_length[single_term] + 1] = self._end
        tokens = np.zeros((n, 0), np.int64)
        for position in range(_LENGTH - 1):
            allowed = np.zeros((n, self._end + 1))
            if position:
                allowed[:, : self._n_terms] = situations / (self._mean_situation + _SMOOTHING) + 1e-6
                continues = self._rng.random(n) < _CONTINUE_FRACTION ** (1 + position - prompt_length)
                allowed[:, self._end] = (position > prompt_length) * np.where(continues, 1e-9, 1)
                np.put_along_axis(allowed, tokens, 0.0, axis=1)
                allowed[(tokens == self._end).any(axis=1)] = np.arange(self._end + 1) == self._end
            else:
                allowed[:, self._n_terms : self._end] = 1
            learned = self._network(inputs, torch.from_numpy(tokens))[:, -1].softmax(-1).numpy() + 1e-9
            uniform = (self._rng.random((n, 1)) < _UNIFORM_FRACTION) | (allowed[:, -1:] == 1e-9) & (
                learned[:, -1:] > 0.5
            )
            totals = np.cumsum(allowed * np.where(uniform, 1.0, learned), axis=1)
            sampled = (totals <= self._rng.random((n, 1)) * totals[:, -1:]).sum(axis=1)
            sampled = np.where(
                forced[:, position] == _PADDING, np.minimum(sampled, self._end), forced[:, position]
            )
            tokens = np.column_stack([tokens, sampled])
        return [
            ChoiceRule(head - self._n_terms, tuple(sorted(t for t in terms if t != self._end)))
            for head, *terms in tokens.tolist()
        ]

    @torch.no_grad()
    def compute_log_prior(self, situations: Singles, rules: Sequence[ChoiceRule]) -> Floats:
        """Return the log prior, mixed with a uniform one so that a rule unlike the examples can still win."""
        uniform = -np.log(self._end + 1) * np.array([1 + len(rule.body) for rule in rules])
        return np.asarray(np.logaddexp(-self._compute_loss(situations, rules).numpy(), uniform), float)

    def train_step(self, situations: Singles, rules: Sequence[ChoiceRule]) -> None:
        """Take one gradient step on the likelihood of each rule given its situation."""
        self._optimiser.zero_grad()
        torch.autograd.backward(self._compute_loss(situations, rules).mean())
        self._optimiser.step()

    def _compute_loss(self, situations: Singles, rules: Sequence[ChoiceRule]) -> Tensor:
        sequences = np.full((len(rules), _LENGTH), _PADDING)
        for row, (head, body) in zip(sequences, rules, strict=True):
            row[: len(body) + 2] = [self._n_terms + head, *self._rng.permutation(body), self._end]
        tokens = torch.from_numpy(sequences)
        scores = self._network(torch.from_numpy(situations), tokens[:, :-1])
        return nn.functional.cross_entropy(scores.transpose(1, 2), tokens, reduction="none").sum(dim=1)
