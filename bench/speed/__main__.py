"""Times every interface and its baseline, in one run.

    python -m bench.speed TASKS [PART ...] [--quick]

TASKS holds NAME.train.jsonl.gz and NAME.test.jsonl.gz for each task. The neural baselines need the `bench` extra,
and the MQTT parts need Mosquitto. Run it on a machine that is otherwise idle.
"""

import argparse
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.speed.harness import BenchmarkSetup, print_table

# Each is a module with a docstring for its heading, and `generate_rows(setup)`.
PARTS = ("tracker", "growth", "mqtt", "fleet", "start", "replay", "commands", "learning")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="smaller inputs and fewer rounds")
    parser.add_argument("--models", type=Path, help="a directory in which to keep fitted models between runs")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part is called {min(unknown)}")
    with TemporaryDirectory() as temporary_directory:
        setup = BenchmarkSetup(
            options.tasks,
            Path(temporary_directory),
            options.models or Path(temporary_directory),
            options.quick,
        )
        for name in options.parts or PARTS:
            part = import_module(f"bench.speed.{name}")
            print_table(str(part.__doc__).splitlines()[0], part.generate_rows(setup))


if __name__ == "__main__":
    main()
