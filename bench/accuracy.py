"""`intentd fit` with its defaults on every task, beside the best baseline. Prints the tables of docs/benchmarks.md.

    python bench/accuracy.py TASKS [NAME ...] [ablation]

TASKS is a directory of NAME.train.jsonl.gz and NAME.test.jsonl.gz, with their `score` and baselines.jsonl.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from recovery import REAL, TEMPLATES, load_episodes

from agent.learn.fit import fit
from agent.mind.filter.engine import Engine
from agent.mind.state.history import History
from rules.load import parse_model
from rules.model import Model

INTENTD = [sys.executable, "-c", "from agent.cli.main import main; main()"]
COMPARED = ("next_log_loss", "next_time_mae", "intention_brier")


def fit_and_score(tasks: Path, name: str, directory: Path) -> tuple[dict[str, float], str]:
    """Run the command line. Return the metrics, and the time and memory of the fit."""
    model, test, score = directory / f"{name}.rules", tasks / f"{name}.test.jsonl.gz", tasks / "score"
    start = time.perf_counter()
    fitting = subprocess.Popen(
        [*INTENTD, "fit", tasks / f"{name}.train.jsonl.gz", "-o", model], stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(fitting.pid, 0)
    if status:
        sys.exit(f"fit failed on {name}")
    cost = f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 1024:.0f} MB"
    inputs = subprocess.check_output([score, "--inputs", test])
    (directory / "out").write_bytes(
        subprocess.check_output([*INTENTD, "replay", "-", "--model", model], input=inputs)
    )
    return json.loads(subprocess.check_output([score, test, directory / "out"])), cost


def print_task_table(tasks: Path, names: list[str]) -> None:
    baselines = [json.loads(line) for line in (tasks / "baselines.jsonl").read_text().splitlines()]
    print(
        "| Task | Next log loss | Time error, s | Intention Brier | Trigger precision, recall | Fit |\n"
        + "| --- " * 6
        + "|"
    )
    ratios = []
    with TemporaryDirectory() as scratch:
        for name in names:
            metrics, cost = fit_and_score(tasks, name, Path(scratch))
            best = {
                k: min((b[k], b["method"]) for b in baselines if b["task"] == name and k in b)
                for k in COMPARED
                if k in metrics
            }
            cells = [
                f"{metrics[k]:.3f} ({best[k][0]:.3f} {best[k][1]})" if k in best else "" for k in COMPARED
            ]
            triggers = ", ".join(
                f"{metrics[k]:.2f}" for k in ("trigger_precision", "trigger_recall") if k in metrics
            )
            print("|", " | ".join([name, *cells, triggers, cost]), "|", flush=True)
            ratios.append(metrics["next_log_loss"] / best["next_log_loss"][0])
    print(f"\nNext log loss is {1 - fmean(ratios):.1%} below the best baseline's on average.\n")


def format_errors(model: Model, tasks: Path, name: str, backtracking: bool) -> str:
    """Without backtracking, the forecast assumes that no mental event precedes the next action."""
    engine, wrong, time_errors = Engine(model), [], []
    forecaster = engine if backtracking else Engine(model)
    if not backtracking:
        tables, first_latent = forecaster.program.tables[0], engine.names.first_latent
        tables["base"][first_latent:] = 0
        tables["weight"][tables["rules"]["head"] >= first_latent] = 0
    for episode in load_episodes(tasks, name, "test"):
        history = History(engine, False)
        for action, following in zip(episode.actions, episode.actions[1:], strict=False):
            history.insert_event(action.t, action)
            forecaster.update(
                history.arrays, engine.encoder.encode_event(action.t, None, {}, history.objects), 0
            )
            output = forecaster.forecast()
            wrong.append(engine.names.actions[output.next_action] != following.action)
            time_errors.append(abs(output.next_time - following.t))
    return f"{fmean(wrong):.1%}, {fmean(time_errors):.3f} s"


def run_ablation(tasks: Path) -> None:
    print(
        "| Prior rules | Backtracking | syn1 error, time error | syn2 error, time error |\n"
        + "| --- " * 4
        + "|"
    )
    for prior in (False, True):
        models = {
            n: fit(load_episodes(tasks, n, "train"), parse_model(text) if prior else None)
            for n, text in TEMPLATES.items()
        }
        for backtracking in (False, True):
            cells = [format_errors(model, tasks, name, backtracking) for name, model in models.items()]
            print(
                "|", " | ".join([("no", "yes")[prior], ("no", "yes")[backtracking], *cells]), "|", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("parts", nargs="*", default=[*REAL, "ablation"])
    arguments = parser.parse_args()
    if names := [part for part in arguments.parts if part in REAL]:
        print_task_table(arguments.tasks, names)
    if "ablation" in arguments.parts:
        run_ablation(arguments.tasks)


if __name__ == "__main__":
    main()
