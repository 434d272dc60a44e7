"""Learn effects from the first 150 stories of each bAbI file in a directory, and answer the rest.

    python bench/dialogues.py DIRECTORY [--develop]

Both steps run as `intentd` commands, and the answers are removed from the file that `answer` is given.
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def run_intentd(*args: object) -> tuple[list[str], float]:
    start = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "agent.cli", *map(str, args)], capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout.splitlines(), time.perf_counter() - start


def evaluate_task(train_text: str, test_text: str, directory: Path) -> str:
    expected = [line.split("\t")[1] for line in test_text.splitlines() if "\t" in line]
    (directory / "train.txt").write_text(train_text)
    (directory / "test.txt").write_text(re.sub(r"\t.*", "", test_text))
    model = directory / "learned.rules"
    _, learn_seconds = run_intentd("effects", directory / "train.txt", "-o", model)
    actual, answer_seconds = run_intentd("answer", directory / "test.txt", "--model", model)
    correct_count = sum(a == b for a, b in zip(actual, expected, strict=True))
    axiom_count = len(re.findall(r" (initiates|terminates) ", model.read_text()))
    return (
        f"{correct_count} of {len(expected)} | {axiom_count} | {learn_seconds:.1f} s | {answer_seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--develop", action="store_true", help="learn from 100 stories, and answer 101 to 150"
    )
    options = parser.parse_args()
    split, end = (100, 150) if options.develop else (150, None)
    files = sorted(options.directory.glob("qa*_train.txt"), key=lambda x: int(x.name[2:].partition("_")[0]))
    if not files:
        sys.exit(f"{options.directory}: no qa*_train.txt files")
    print("| Task | Right | Axioms | `effects` | `answer` |\n| --- | --- | --- | --- | --- |")
    for file in files:
        stories = re.split(r"(?m)^(?=1 )", file.read_text())[1:]
        with TemporaryDirectory() as directory:
            row = evaluate_task("".join(stories[:split]), "".join(stories[split:end]), Path(directory))
        print(f"| {file.name.removesuffix('_train.txt')} | {row} |", flush=True)


if __name__ == "__main__":
    main()
