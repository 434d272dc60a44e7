"""Answers a dialogue's questions from the state that a model derives from its statements."""

from collections.abc import Callable, Iterable, Iterator

from adapters.dialogues.events import generate_turn_events
from adapters.dialogues.script import Dialogue
from adapters.dialogues.sentences import QUERY_VARIABLE, ActionStatement, Question, SentenceParser
from adapters.files import build_line_error
from rules.model import Model
from rules.syntax import nodes as s
from rules.world.axioms import Axioms
from rules.world.state import World

NO, YES = 0.4, 0.6  # Between these, the answer is "maybe".


def answer_questions(
    dialogues: Iterable[Dialogue],
    reader: SentenceParser,
    model: Model,
    source: str,
    warn: Callable[[str], None],
) -> Iterator[str]:
    """Yield one answer per question, from the sentences that precede it."""
    axioms, verbs = Axioms(model), set(model.get_names("action"))
    for dialogue in dialogues:
        world = World(axioms)
        for turn, events in generate_turn_events(dialogue, reader, "dialogue", list(world.facts)):
            match turn.meaning:
                case Question(fluent, args) as question:
                    if axioms.arity.get(fluent) != len(args):
                        declared = f"{fluent}({', '.join(reader.ontology.states[fluent].of)})"
                        raise build_line_error(
                            source, turn.line, f"the model has no fluent {declared}; declare it"
                        )
                    yield _answer_question(question, world, reader.ontology.states[fluent].single)
                    continue
                case ActionStatement(action) if action not in verbs:
                    verbs.add(action)
                    warn(f"{source}:{turn.line}: the model does not know {action}, so it changes nothing")
            for event in events:
                world.apply_event(event)


def _answer_question(question: Question, world: World, single: bool) -> str:
    if QUERY_VARIABLE not in question.args:
        p = world.probability(question.fluent, *question.args)
        p = p if question.holds else 1 - p
        return "yes" if p > YES else "no" if p < NO else "maybe"
    position = question.args.index(QUERY_VARIABLE)
    pattern = s.Atom(question.fluent, tuple(s.ANY if arg == QUERY_VARIABLE else arg for arg in question.args))
    probabilities = {fluent[1][position]: p for fluent, p, _ in world.find_matches(pattern, {})}
    if single and position:
        best = max(probabilities.values(), default=0.0)
        names = [name for name, p in probabilities.items() if p > best - 1e-9]
        separator, default = " or ", "unknown"
    else:
        names, separator = [name for name, p in probabilities.items() if p >= 0.5], ","
        default = "nothing" if position else "nobody"
    return separator.join(sorted(names)) or default
