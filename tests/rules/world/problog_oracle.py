"""A model and its events as a ProbLog program, with the paper's axioms stepping through event numbers."""

from itertools import count

from problog import get_evaluatable
from problog.program import PrologString

from rules.events import Action
from rules.syntax import nodes as s

CALCULUS = """
holds(F, T) :- stored(F, T).
stored(F, T) :- next(S, T), started(F, S, N), \\+ outdone(F, S, N).
stored(F, T) :- next(S, T), stored(F, S), \\+ ended(F, S), \\+ outdone(F, S, -1).
outdone(F, T, N) :- started(G, T, M), M > N, rival(F, G), F \\= G.
ended(none, none). started(none, none, 0). rival(none, none). stored(none, none). happens(none, none, none).
"""


def format_atom(atom, fresh):
    args = [arg if isinstance(arg, str) else next(fresh) if arg == s.ANY else arg.name for arg in atom.args]
    return f"{atom.name}({','.join(args)})" if args else atom.name


def build_goals(body, fresh, helpers):
    """Negations become clauses of their own, so that `_` inside them means `any`."""
    goals = []
    for term in sorted(body, key=lambda term: term.negated or bool(term.sides)):
        if term.sides:
            goals.append(" \\= ".join(getattr(side, "name", side) for side in term.sides))
        elif term.negated:
            head = f"some{next(fresh)}({','.join(['T', *(v.name for v in term.atoms[0].variables)])})"
            helpers.append(f"{head} :- holds({format_atom(term.atoms[0], fresh)}, T).")
            goals.append(f"\\+ {head}")
        else:
            goals.append(f"holds({format_atom(term.atoms[0], fresh)}, T)")
    return goals


def build_program(model, events):
    fresh, lines = (f"V{n}" for n in count()), [CALCULUS]
    lines += [
        f"{model.get_weight(x)} :: stored({format_atom(x.fluent, fresh)}, 0)."
        for x in model.get_statements(s.Initially)
    ]
    for n, effect in enumerate(model.get_statements(s.Effect)):
        fluent, actor = format_atom(effect.fluent, fresh), format_atom(s.Atom("by", (effect.actor,)), fresh)
        goals = [f"happens({format_atom(effect.action, fresh)}, {actor}, T)"]
        goals += [] if effect.initiates else [f"stored({fluent}, T)"]
        goals += build_goals(effect.body, fresh, lines)
        head = f"started({fluent}, T, {n})" if effect.initiates else f"ended({fluent}, T)"
        lines.append(f"{model.get_weight(effect)} :: {head} :- {', '.join(goals)}.")
    for rule in model.get_statements(s.Derived):
        goals = build_goals(rule.body, fresh, lines)
        lines.append(f"holds({format_atom(rule.fluent, fresh)}, T) :- {', '.join(goals)}.")
    for unique in model.get_statements(s.Unique):
        lines += [
            f"rival({format_atom(a, fresh)}, {format_atom(b, fresh)})."
            for a in unique.fluents
            for b in unique.fluents
        ]
    for n, event in enumerate(events):
        lines.append(f"next({n}, {n + 1}).")
        if isinstance(event, Action):
            alternatives = [
                (x.p, format_atom(s.Atom(x.action, x.args), fresh)) for x in (event, *event.alternatives)
            ]
            lines.append(
                "; ".join(f"{p} :: happens({a}, by({event.by or 'self'}), {n})" for p, a in alternatives)
                + "."
            )
        else:
            observed = format_atom(s.Atom(event.fluent, event.args), fresh)
            lines.append(f"evidence(holds({observed}, {n}), {str(event.holds).lower()}).")
    return lines


def compute_probabilities(model, events, fluents):
    """Return the probability of each of `fluents` after all `events`."""
    names = {fluent: f"holds({format_atom(s.Atom(*fluent), None)},{len(events)})" for fluent in fluents}
    source = "\n".join([*build_program(model, events), *(f"query({name})." for name in names.values())])
    answers = {
        str(q): p for q, p in get_evaluatable("ddnnf").create_from(PrologString(source)).evaluate().items()
    }
    return {fluent: answers[name] for fluent, name in names.items()}
