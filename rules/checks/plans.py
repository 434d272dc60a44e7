"""Checks of plans, completions and tempos."""

from rules import limits, spatial_kernels
from rules.checks.checker import Checker
from rules.syntax import nodes as s


def check_tempo(checker: Checker, tempo: s.Tempo) -> None:
    if tempo.subject:
        checker.require_declaration(
            tempo.subject, "action" if tempo.scope == "after" else "intention", bare=True
        )
    checker.require_once(("tempo", tempo.scope, tempo.subject), "this tempo")
    checker.require(
        tempo.scope != "starting" or checker.model.settings.pace > 0, "`tempo starting` needs `pace`"
    )
    checker.require(list(tempo.edges) == sorted(set(tempo.edges)), "the times of a tempo must increase")
    for edge in tempo.edges:
        checker.require_duration(edge, "until", limits.MIN_SECONDS / 10)
    for factor in tempo.factors:
        checker.require_range(factor, 0, limits.WEIGHT, "a factor")
    checker.require(tempo.factors[-1] > 0, "the last factor must be above 0, or no action could follow")


def check_plan(checker: Checker, plan: s.Plan) -> None:
    checker.require_declaration(plan.head, "intention")
    checker.require_distinct_variables(plan.head)
    checker.require_once(("plan", plan.head.name), f"a plan for {plan.head.name} (join two with |)")
    checker.require_range(plan.weight, 0, limits.WEIGHT, "the weight")
    is_within_limit = len(s.list_step_atoms(plan.steps)) <= limits.PLAN_STEPS
    checker.require(is_within_limit, f"at most {limits.PLAN_STEPS} steps in a plan")
    _check_steps(checker, plan.steps)


def _check_steps(checker: Checker, steps: s.Steps) -> None:
    if steps.atom:
        name = steps.atom.name
        is_relation = name in spatial_kernels.DEFAULT_KERNELS and name not in checker.model.get_names(
            "action"
        )
        remedy = f"a step is an action; declare one and add, say, `{name}(X) performs reach(X).`"
        checker.require(not is_relation, remedy, steps.atom)
        checker.require_declaration(steps.atom, "action")
    checker.require_range(steps.weight, 1e-9, limits.WEIGHT, "a step's weight")
    for part in steps.parts:
        _check_steps(checker, part)


def check_completion(checker: Checker, completion: s.Completion) -> None:
    if completion.action != s.ANY_ACTION:
        checker.require_declaration(completion.action, "action")
    checker.require_declaration(completion.intention, "intention")
    checker.require_distinct_variables(completion.intention)
    checker.require_once(("completes", completion.action.name, completion.intention.name), "this completion")
    checker.require_range(completion.weight, 0, 1, "a probability")
