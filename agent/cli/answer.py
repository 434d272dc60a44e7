"""`intentd answer`."""

from typing import Annotated

from typer import Argument, Option

from agent.cli.effects import OntologyOption
from agent.cli.garbage_collection import reduce_gc_frequency
from agent.cli.options import MODEL_HELP
from agent.cli.terminal import print_lines, print_notice
from rules.errors import UserError
lazy from adapters.dialogues.ontology import load_ontology
lazy from adapters.dialogues.script import read_dialogues
lazy from adapters.dialogues.sentences import SentenceParser
lazy from adapters.files import open_lines
lazy from agent.learn.effects.questions import answer_questions
lazy from rules.load import load_model


def answer(
    file: Annotated[str, Argument(metavar="FILE", help="Dialogues, gzipped or not, or -.")],
    model: Annotated[str, Option("--model", "-m", metavar="M", help=MODEL_HELP)],
    ontology: OntologyOption = None,
) -> None:
    """Answer each question of a dialogue file, one a line. Answers in the file are not read.

    \b
    intentd answer stories.txt --model learned.rules
    """
    reduce_gc_frequency()

    loaded_model, parser = load_model(model), SentenceParser(load_ontology(ontology, file))
    source = "standard input" if file == "-" else file
    with open_lines(file, source) as lines:
        # Compute every answer before printing, so that an invalid sentence produces no partial output.
        answers = list(
            answer_questions(
                read_dialogues(lines, source, parser, include_answers=False),
                parser,
                loaded_model,
                source,
                print_notice,
            )
        )
    if not answers:
        raise UserError(f"{source}: it has no questions; add one such as `Where is Mary?`")
    print_lines(answers)
