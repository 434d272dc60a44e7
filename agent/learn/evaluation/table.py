"""Formats a report as a text table."""

from collections.abc import Iterator

from agent.learn.evaluation.comparison import DecisionDifference
from agent.learn.evaluation.predictions import STEPS_AHEAD
from agent.learn.evaluation.report import SECOND_MODEL, Report

_STEPS = range(1, STEPS_AHEAD + 1)
_SECTIONS = {
    "Next action": {
        "next_error_pct": "error, %",
        "next_accuracy": "accuracy",
        "next_macro_f1": "F1, mean over actions",
        "next_log_loss": "log loss",
        "next_ece": "calibration error",
        "next_time_mae": "time error, s",
    },
    "Likeliest path ahead": {f"ahead_{n}_error_pct": f"step {n} error, %" for n in _STEPS}
    | {f"ahead_{n}_time_mae": f"step {n} time error, s" for n in _STEPS},
    "Intentions": {
        "intention_error_pct": "error, %",
        "intention_brier": "Brier score",
        "intention_ece": "calibration error",
    },
    "Triggers": {
        "trigger_precision": "precision",
        "trigger_recall": "recall",
        "trigger_lead": "lead, share still to come",
        "false_triggers_per_hour": "false ones an hour",
    },
    "Assists": {
        "assists": "started",
        "assist_cancelled": "share cancelled",
        "assist_precision": "precision",
        "assist_lead_s": "lead, s",
        "forecast_assist_precision": "on the forecast: precision",
        "forecast_assist_lead_s": "on the forecast: lead, s",
    },
    "Needs": {
        "needs": "needs",
        "need_assists": "assists",
        "net_utility": "net utility",
        "need_precision": "precision",
        "need_mean_p": "mean p",
        "need_recall": "recall",
        "need_lead_s": "median lead time, s",
    },
    "Fit, nats an action": {"log_likelihood": "log likelihood", "elbo": "its lower bound (ELBO)"},
    "In hindsight": {"mental_events_per_hour": "mental events an hour"},
}
_PATH_METRICS = {
    "ade": "ADE, best of 20",
    "fde": "FDE, best of 20",
    "likeliest_ade": "ADE, likeliest",
    "likeliest_fde": "FDE, likeliest",
}
_NAME_WIDTH, _COLUMN_WIDTH = 30, 11


def format_table(report: Report) -> Iterator[str]:
    yield f"Episodes: {report.episodes:,}.  Actions: {report.actions:,}.  Hours: {report.hours:,.2f}."
    yield ""
    yield _pad_row("", list(report.methods))
    for heading, rows in _SECTIONS.items():
        lines = [
            _pad_row(
                f"  {title}",
                [_format_number(scores.figures.get(metric)) for scores in report.methods.values()],
            )
            for metric, title in rows.items()
            if any(metric in scores.figures for scores in report.methods.values())
        ]
        yield from [heading, *lines] if lines else []
    if report.paths:
        yield ""
        yield _pad_row("Paths, m", list(report.paths))
        for metric, title in _PATH_METRICS.items():
            yield _pad_row(f"  {title}", [_format_number(errors[metric]) for errors in report.paths.values()])
    model = report.methods["model"]
    for subject, bins in model.reliability.items():
        yield ""
        yield _pad_row(
            f"Reliability: {'next action' if subject == 'next' else subject}", ["count", "mean p", "accuracy"]
        )
        for b in bins:
            yield _pad_row(
                f"  {b.low:.1f} to {b.high:.1f}", list(map(_format_number, (b.n, b.confidence, b.accuracy)))
            )
    counters = {
        "Cancelled": model.cancellations,
        "Unknown actions": report.unknown_actions,
        "Unknown objects": report.unknown_objects,
    }
    for heading, counts in counters.items():
        if counts:
            listed = [f"{name} ({n:,})" for name, n in counts.items()]
            yield ""
            suffix = f" and {len(listed) - 10} more" if len(listed) > 10 else ""
            yield f"{heading}: {', '.join(listed[:10])}{suffix}"
    if report.differences is not None:
        yield ""
        yield f"Decisions that differ: {len(report.differences):,}"
        yield from map(_format_difference, report.differences)


def _format_difference(difference: DecisionDifference) -> str:
    starts = [
        f"{name} {'never' if t is None else f'at t={t:.1f}'}"
        for name, t in zip(("model", SECOND_MODEL), difference.starts, strict=True)
    ]
    feedback = f"; the robot reported {difference.feedback}" if difference.feedback else ""
    return f"  {difference.stream}: {difference.kind} {difference.trigger}: {', '.join(starts)}{feedback}"


def _pad_row(name: str, cells: list[str]) -> str:
    return (name.ljust(_NAME_WIDTH) + "".join(f" {cell}".rjust(_COLUMN_WIDTH) for cell in cells)).rstrip()


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4f}"
