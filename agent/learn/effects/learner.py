"""Learns a model's effect axioms from interpretations."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from adapters.dialogues.sentences import SentenceParser
from agent.learn.effects.bias import LanguageBias, get_specificity, list_fluent_atoms
from agent.learn.effects.data import EffectData
from agent.learn.effects.declarations import SymbolUsage, infer_declarations
from agent.learn.effects.interpretations import Interpretation
from agent.learn.effects.likelihood import TheoryFit, TheoryLikelihood
from agent.learn.effects.search import TheorySearch, remove_axiom
from rules.comments import attach_comments
from rules.errors import UserError
from rules.load import build_model
from rules.model import Model
from rules.syntax import nodes as s
from rules.syntax.source import Source

_SUPPORT_PREFIX = "facts for: "
_NO_EVIDENCE = "nothing to learn from; it needs actions, followed by answered questions or by facts"


def learn_effects(
    interpretations: list[Interpretation],
    model: Model | None,
    reader: SentenceParser,
    source: str = "the data",
    report: Callable[[str], None] = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> Model:
    """Add the learned axioms to `model` and refit its own. If `model` is None, infer the declarations."""
    usage = SymbolUsage(interpretations)
    if not usage.actions or not usage.fluents:
        raise UserError(f"{source}: {_NO_EVIDENCE}")
    if model:
        model = attach_comments(model)
    else:
        model = build_model(infer_declarations(usage, reader.kinds, reader.ontology), Source(source))
    undeclared = [name for name in usage.actions if name not in model.get_names("action")] + [
        name
        for name, arity in usage.fluents.items()
        if name not in model.get_names("fluent") or arity != len(model.symbols[name].types)
    ]
    if undeclared:
        warn(f"{model.source.name}: ignoring undeclared names or arities: {', '.join(undeclared[:20])}")
    bias = LanguageBias(model, usage)
    given = {
        replace(axiom, weight=None): model.get_weight(axiom)
        for axiom in model.get_statements(s.Effect)
        if {atom.name for atom in list_fluent_atoms(axiom)} <= set(bias.fluents)
    }
    data = EffectData(interpretations, model, bias, list(given))
    if not len(data.weights):
        raise UserError(f"{source}: {_NO_EVIDENCE} about a declared fluent")
    start = {axiom: min(max(p, 0.05), 0.95) for axiom, p in given.items()}
    found = _annotate_axioms(data, TheorySearch(data, bias, start, report).search_theory())
    statements = [
        replace(x, weight=fitted.weight, note=_update_note(x.note, fitted.note))
        if isinstance(x, s.Effect) and (fitted := found.get(replace(x, weight=None)))
        else x
        for x in model.statements
    ]
    new = sorted(
        (fitted for axiom, fitted in found.items() if axiom not in given),
        key=lambda x: (x.action.name, get_specificity(x), x.fluent.name, not x.initiates),
    )
    heading = f"Learned effects (interpretations: {len(interpretations):,}, facts: {len(data.weights):,})"
    return build_model([*statements, *(replace(x, heading=heading) for x in new[:1]), *new[1:]])


def _update_note(old: str, support: str) -> str:
    """Keep the author's comment in `old`, and replace the support counts of an earlier run."""
    comment = old.partition(_SUPPORT_PREFIX)[0].rstrip("; ")
    return f"{comment}; {support}" if comment else support


def _annotate_axioms(data: EffectData, fit: TheoryFit) -> dict[s.Effect, s.Effect]:
    """Return each axiom that affects the likelihood, with its probability and support counts."""
    likelihood = TheoryLikelihood(data, fit.theory)
    noise = np.maximum(fit.noise, 1e-6)
    probabilities = likelihood.predict_evidence(fit.theory, noise)
    found = {}
    for axiom, p in fit.theory.items():
        absent = likelihood.predict_evidence(remove_axiom(fit.theory, axiom), noise)
        certain = likelihood.predict_evidence({**fit.theory, axiom: 1.0}, noise)
        if not np.allclose(absent, certain):
            support, against = (2 * absent < probabilities).sum(), (2 * certain < probabilities).sum()
            weight = round(p, 6)
            note = f"{_SUPPORT_PREFIX}{support:,}, against: {against:,}"
            found[axiom] = replace(axiom, weight=None if weight == 1 else weight, note=note)
    return found
