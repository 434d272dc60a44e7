"""The policy's options as sentences: what prevents each intention and assist from starting."""

from msgspec import Struct

from agent.mind.decide.context import DecisionContext
from agent.mind.decide.policy import INACTIVITY_FACTOR, MAX_OPEN_ASSISTS, Policy, ReasonCode
from agent.mind.decide.rules import CompiledAssistRule
from agent.mind.filter.output import FilterOutput
from rules.events import format_ground_atom
from rules.syntax import nodes as s
from rules.syntax.printer import format_atom, format_body
from rules.unify import UNKNOWN

_FIXED_TEXTS = {
    ReasonCode.DUE: "Nothing holds it back; it starts at the next decision.",
    ReasonCode.STALE: "The stream's heartbeats have stopped.",
    ReasonCode.PAUSED: "An operator has paused the stream.",
    ReasonCode.FINISHED: "The action that showed it has probably completed it too.",
    ReasonCode.UNSTABLE: "It is waiting for the forecast's backtracking to settle.",
    ReasonCode.CROWDED: f"{MAX_OPEN_ASSISTS} assists are open, which is the limit.",
}


class Verdict(Struct, omit_defaults=True):
    """`code` is `open` for a trigger that has started, and otherwise names the first test that fails."""

    name: str
    code: str
    text: str
    p: float | None = None
    rule: str | None = None


def explain_intentions(policy: Policy, context: DecisionContext, output: FilterOutput) -> list[Verdict]:
    """Return a verdict for each intention, in the model's order. `output` is the filter's at `context.t`."""
    off_threshold = context.engine.model.settings.release
    verdicts = []
    for index, symbol in enumerate(context.engine.symbols):
        option = policy.evaluate_intention(context, output, index)
        match option.code:
            case ReasonCode.OPEN:
                atom = context.state.intentions[symbol.name].atom
                text = f"{atom} is announced, and stays so until it falls below {off_threshold:g}."
            case ReasonCode.THRESHOLD:
                text = f"Its probability is {_format_floor(option.p)}, below its threshold of {symbol.threshold:g}."
            case ReasonCode.SILENT:
                text = f"No action has been seen for {INACTIVITY_FACTOR * symbol.lasts:g} s."
            case ReasonCode.SUPPORT:
                support = _format_floor(option.support)
                text = f"Observed events stand behind it with {support}; it takes {off_threshold:g}."
            case code:
                text = _FIXED_TEXTS[code]
        verdicts.append(Verdict(symbol.name, option.code.value, text, option.p))
    return verdicts


def explain_assists(policy: Policy, context: DecisionContext) -> list[Verdict]:
    """Return a verdict for each assist rule."""
    return [
        Verdict(format_atom(rule.statement.head), *_explain_assist(policy, context, rule), rule=rule.text)
        for rule in policy.rules
    ]


def _explain_assist(policy: Policy, context: DecisionContext, rule: CompiledAssistRule) -> tuple[str, str]:
    state, head = context.state, rule.statement.head
    if atoms := [atom for atom, assist in state.assists.items() if assist.rule == rule.text]:
        return ReasonCode.OPEN.value, f"Under way as {', '.join(atoms)}." if head.variables else "Under way."
    option = policy.evaluate_assist(context, rule)[0]
    atom = format_ground_atom(head.name, option.solution.args if option.solution else ())
    match option.code:
        case ReasonCode.INTENTION:
            text = f"{rule.intention_name} is not announced."
        case ReasonCode.CONDITION:
            return _explain_unmet_body(policy, context, rule)
        case ReasonCode.THRESHOLD:
            intention = state.intentions[rule.intention_name or ""]
            text = f"{intention.atom} has fallen to {_format_floor(intention.p)}, below {rule.threshold:g}."
        case ReasonCode.COOLDOWN:
            text = f"{atom} was declined or attempted, and waits {option.due_at - context.t:.0f} s more."
        case ReasonCode.OFFERED | ReasonCode.SHARED:
            text = (
                f"{atom} has been offered for this {'intention' if rule.intention else 'occasion'} already."
            )
        case ReasonCode.UNKNOWN:
            names = ", ".join(sorted({name for name, _ in state.unknown_facts}))
            text = f"The value of {names} was lost, and has not been observed since."
        case ReasonCode.RESOURCE:
            busy = context.resources.get_busy_resources(context.t).intersection(rule.resources)
            text = f"It is waiting for {', '.join(sorted(busy or rule.resources))}."
        case ReasonCode.RUNNING:
            text = f"The robot has not yet reported on the last {atom}."
        case ReasonCode.UTILITY:
            text = (
                f"{atom} is {_format_floor(option.p)} likely to be useful, which does not outweigh the waste."
            )
        case ReasonCode.WAIT:
            text = f"{atom} is {_format_floor(option.p)} likely to be useful, but a later decision should be surer."
        case ReasonCode.DELAY:
            text = f"{atom} starts again if its conditions hold for {option.due_at - context.t:.0f} s more."
        case code:
            text = _FIXED_TEXTS[code]
    return option.code.value, text


def _explain_unmet_body(
    policy: Policy, context: DecisionContext, rule: CompiledAssistRule
) -> tuple[str, str]:
    """Solve the rule with one more condition each time, until it fails."""
    solver, threshold = policy.create_solver(context, rule), rule.threshold
    for count in range(len(rule.conditions) + 1):
        if next(solver.solve_body(rule.conditions[:count]), None):
            continue
        if count:
            return _explain_unmet_term(rule.conditions[count - 1], threshold, policy.min_need_p)
        if rule.intention and rule.intention.duration:
            return "condition", f"“{format_body([rule.intention])}” does not hold."
        intention = context.state.intentions[rule.intention_name or ""]
        if rule.intention and not (rule.required_variables and UNKNOWN in intention.args):
            return "argument", f"{intention.atom} does not fit {format_body([rule.intention])}."
        break
    return "argument", f"No object for {format_atom(rule.statement.head)} is {threshold:g} likely yet."


def _explain_unmet_term(term: s.Term, threshold: float, min_need_p: float) -> tuple[str, str]:
    text = format_body([term])
    if term.kind == "next":
        return "forecast", f"The forecast does not make “{text}” more likely than not."
    if term.kind == "requested":
        return "condition", "No request is open, or no known object fits its words."
    if term.kind == "need":
        return "forecast", f"No object makes “{text}” {min_need_p:.3g} likely."
    qualifier = "" if not term.atoms or term.duration else f" with probability {threshold:g}"
    return "condition", f"“{text}” does not hold{qualifier}."


def _format_floor(p: float) -> str:
    """Round down, so that a near miss never reads as the threshold itself."""
    return f"{int(p * 1000) / 1000:g}"
