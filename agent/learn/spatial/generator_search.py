"""EM with the rule set as the latent variable: sample rules, keep the top K by posterior, and train on those."""

from collections.abc import Callable, Sequence

import numpy as np

from agent.learn.batch import Ints, Singles
from agent.learn.spatial.choice_model import ChoiceModel, ChoiceRule
from agent.learn.spatial.conjunctions import ConjunctionFeatures
from agent.learn.spatial.gains import estimate_rule_gains, replace_rules
from agent.learn.spatial.generator import RuleGenerator
from agent.learn.spatial.selection import (
    MAX_TERMS,
    add_candidates,
    compute_score,
    list_subbodies,
    simplify_rules,
)

TOP_K = 24
_MAX_ROUNDS, _MAX_STALLED_ROUNDS = 40, 6
_PROMPTS, _SAMPLES_PER_PROMPT, _UNPROMPTED_SAMPLES = (
    120,
    10,
    100,
)  # per round: prompts, samples per prompt, and unprompted samples
_MAX_SCORED = 400  # new rules per round
_TOP_PROMPTS = 6  # top rules that serve as prompts
_REPLACEMENTS = 4  # tried per round
_STEPS, _BATCH = 12, 64
_MIN_GAIN = 1.0  # nats


def search_rules(
    model: ChoiceModel, features: ConjunctionFeatures, report: Callable[[str], None]
) -> ChoiceModel:
    rng = np.random.default_rng(0)
    situations = np.ascontiguousarray(features.get_columns([(t,) for t in range(len(features.terms))]).T)
    generator = RuleGenerator(situations.mean(axis=0), len(model.offset), rng)
    top: list[ChoiceRule] = []
    scored: set[ChoiceRule] = set()  # against the current active rules
    stalled = 0
    for round_index in range(_MAX_ROUNDS):
        report(f"generating spatial rules, round {round_index + 1}")
        before = compute_score(model, features)
        prompts, rows = _sample_prompts(model, top, features, rng)
        sampled = generator.sample_rules(
            situations[rng.integers(features.row_count, size=_UNPROMPTED_SAMPLES)]
        )
        sampled += prompts + generator.sample_rules(situations[rows], prompts)
        unscored = [c for c in dict.fromkeys(sampled) if c.body and c not in scored]
        candidates = dict.fromkeys([*top, *(unscored[c] for c in rng.permutation(len(unscored)))])
        new = [c for c in candidates if features.is_allowed(c) and c not in model.columns][:_MAX_SCORED]
        scored.update(new)
        if new:
            gains, rows = (
                estimate_rule_gains(model, new, features),
                _sample_matching_rows(new, features, rng, 1)[:, 0],
            )
            posterior = [x.gain for x in gains] + generator.compute_log_prior(situations[rows], new)
            best = np.argsort(-posterior)[:TOP_K]
            top = [new[c] for c in best]
            for c in [c for c in best if gains[c].displaced][:_REPLACEMENTS]:
                model = replace_rules(model, new[c], gains[c].displaced, features)
            if others := [column for column in top if column not in model.columns]:
                model = add_candidates(model, others, features)[0]
            model = simplify_rules(model, features)
        stalled = stalled + 1 if compute_score(model, features) < before + _MIN_GAIN else 0
        if not stalled:
            scored.clear()
        if stalled == _MAX_STALLED_ROUNDS or not top:
            break
        # The active rules have the highest posterior, so they make up half of the training examples.
        kept = [model.columns[j] for j in model.rules]
        examples = top + kept * max(1, len(top) // max(len(kept), 1))
        rows = _sample_matching_rows(examples, features, rng, _STEPS)
        for step in range(_STEPS):
            picked = rng.integers(len(examples), size=_BATCH)
            generator.train_step(situations[rows[picked, step]], [examples[c] for c in picked])
    return model


def _sample_prompts(
    model: ChoiceModel, top: list[ChoiceRule], features: ConjunctionFeatures, rng: np.random.Generator
) -> tuple[list[ChoiceRule], Ints]:
    """Return rule prefixes to extend, each with a row in which it holds and its head has a large residual.

    Unprompted, the generator repeats its training examples and seldom produces a longer rule that combines
    them.
    """
    kept = [model.columns[j] for j in model.rules]
    mixture = [
        (0.2, model.columns[: len(model.offset)]),
        (0.15, kept),
        (0.35, top[:_TOP_PROMPTS]),
        (0.15, [ChoiceRule(x.head, body) for x in kept for body in list_subbodies(x.body)]),
        (0.1, [ChoiceRule(x.head, body) for x in top for body in list_subbodies(x.body)]),
        (
            0.05,
            [ChoiceRule(head, x.body) for x in kept for head in range(len(model.offset)) if head != x.head],
        ),
    ]
    sampled = (
        kind[c]
        for fraction, kind in mixture
        if kind
        for c in rng.integers(len(kind), size=int(fraction * _PROMPTS))
    )
    prompts = [prompt for prompt in sampled if len(prompt.body) < MAX_TERMS]
    features.prefetch_conjunctions([prompt.body for prompt in prompts])
    # Positive and negative residuals: the head occurred unexpectedly, or failed to occur.
    residuals = np.maximum(model.residuals, 0), np.maximum(-model.residuals, 0)
    weights = (features.get_columns([body])[0] * residuals[rng.integers(2)][head] for head, body in prompts)
    rows = np.concatenate([_sample_rows(x, rng, _SAMPLES_PER_PROMPT) for x in weights])
    return [prompt for prompt in prompts for _ in range(_SAMPLES_PER_PROMPT)], rows


def _sample_matching_rows(
    rules: Sequence[ChoiceRule], features: ConjunctionFeatures, rng: np.random.Generator, count: int
) -> Ints:
    """Sample `count` rows for each rule, in proportion to the probability of its body."""
    return np.array(
        [_sample_rows(truth, rng, count) for truth in features.get_columns([rule.body for rule in rules])]
    )


def _sample_rows(weights: Singles, rng: np.random.Generator, count: int) -> Ints:
    totals = np.cumsum(weights)
    return np.asarray(np.searchsorted(totals, np.float32(rng.random(count)) * totals[-1]))
