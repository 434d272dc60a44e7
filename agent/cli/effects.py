"""`intentd effects`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import Files, Format, MergeRobot
from agent.cli.progress import show_progress
from agent.cli.terminal import print_notice
from agent.output_files import check_outputs, write_outputs
lazy from adapters.dialogues.ontology import load_ontology
lazy from adapters.dialogues.script import read_dialogues
lazy from adapters.dialogues.sentences import SentenceParser
lazy from adapters.recordings import ReadOptions, read_events_and_dialogues
lazy from agent.cli.captures import decode_capture
lazy from agent.learn.effects.interpretations import Interpretation, interpret_dialogue, interpret_recording
lazy from agent.learn.effects.learner import learn_effects
lazy from rules.load import load_model
lazy from rules.syntax.nodes import Effect
lazy from rules.syntax.printer import format_rule_file

OntologyOption = Annotated[
    str | None,
    Option(metavar="FILE", help="More words for dialogues.  [default: ontology.toml beside the first file]"),
]


def effects(
    files: Files,
    output: Annotated[Path, Option("--output", "-o", metavar="OUT.rules", help="Where to write the model.")],
    rules: Annotated[
        str | None, Option(metavar="M", help="A .rules file or pack that declares the actions and fluents.")
    ] = None,
    ontology: OntologyOption = None,
    format: Format = None,
    merge_robot: MergeRobot = False,
) -> None:
    """Learn what actions do to the world, from dialogues or from recordings with facts.

    \b
    intentd effects stories.txt -o learned.rules
    intentd effects log.jsonl --rules declared.rules -o learned.rules
    """
    reduce_gc_frequency()

    check_outputs([output], [*files, ontology or ""])
    initial_model = load_model(rules) if rules else None
    parser = SentenceParser(load_ontology(ontology, files[0]))
    examples: list[Interpretation] = []

    def add_dialogues(lines: Iterable[str], source: str) -> None:
        examples.extend(
            interpret_dialogue(dialogue, parser) for dialogue in read_dialogues(lines, source, parser)
        )

    with show_progress("Reading") as bar:
        for file in files:
            events = read_events_and_dialogues(
                file, format, ReadOptions(merge_robot=merge_robot, route=decode_capture), add_dialogues
            )
            examples += list(interpret_recording(events, parser.ontology.single_valued_fluents))
        model = learn_effects(examples, initial_model, parser, ", ".join(files), bar.set_stage, print_notice)
    write_outputs({output: format_rule_file(model.statements).encode()})
    print_notice(f"Wrote {len(model.get_statements(Effect)):,} effect axioms to {output}.")
