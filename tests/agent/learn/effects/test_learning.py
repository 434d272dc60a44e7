import random

import pytest

from adapters.dialogues.ontology import load_ontology
from adapters.dialogues.script import read_dialogues
from adapters.dialogues.sentences import SentenceParser
from agent.learn.effects.interpretations import interpret_dialogue, interpret_recording
from agent.learn.effects.learner import learn_effects
from agent.learn.effects.questions import answer_questions
from rules.errors import UserError
from rules.events import Action, End, Fact
from rules.load import parse_model
from rules.syntax.nodes import Effect
from rules.syntax.printer import format_rule_file, format_statement

LOCATIONS = ["attic", "cellar", "yard", "garage", "workshop"]
PEOPLE = ["Ines", "Omar", "Tariq"]
ARRIVING = ["arrive(P, L) initiates located(P, L).", "arrive(P, L) terminates located(P, _)."]
THREE_VISITS = [
    ("mary", "bathroom", "kitchen", True),
    ("emma", "living_room", "bathroom", False),
    ("sue", "kitchen", "living_room", True),
]


def format_visit(person, old, new, arrived):
    person, old, new = person.title(), old.replace("_", " "), new.replace("_", " ")
    ending = f"Where is {person}?\nIn the {new}." if arrived else f"Is {person} in the {new}?\nNo."
    return f"{person} is located in the {old}.\n{person} arrives in the {new}.\n{ending}\n\n"


def learn_from_dialogues(text, model=None):
    reader = SentenceParser(load_ontology())
    examples = [interpret_dialogue(x, reader) for x in read_dialogues(text.splitlines(), "talk", reader)]
    return learn_effects(examples, model and parse_model(model), reader)


def learn_from_events(events, model=None, **options):
    reader = SentenceParser(load_ontology())
    examples = list(interpret_recording(events, reader.ontology.single_valued_fluents))
    return learn_effects(examples, model and parse_model(model), reader, **options)


def get_axioms(model):
    return {
        format_statement(x).rpartition(":: ")[2]: model.get_weight(x) for x in model.get_statements(Effect)
    }


def ask_questions(text, model, warn=pytest.fail):
    reader = SentenceParser(load_ontology())
    return list(
        answer_questions(
            read_dialogues(text.splitlines(), "talk", reader, False), reader, model, "talk", warn
        )
    )


def approx_both_axioms(p):
    return pytest.approx(dict.fromkeys(ARRIVING, p), abs=1e-6)


def test_the_three_interpretations_give_two_axioms_at_two_thirds():
    model = learn_from_dialogues("".join(format_visit(*x) for x in THREE_VISITS))
    assert get_axioms(model) == approx_both_axioms(2 / 3)
    assert {x.note for x in model.get_statements(Effect)} == {"facts for: 2, against: 1"}


@pytest.mark.parametrize("labelled", [False, True])
def test_the_three_interpretations_give_the_same_axioms_as_a_recording(labelled):
    events = []
    for person, old, new, arrived in THREE_VISITS:
        events += [Fact("s", 0, "located", True, (person, old)), Action("s", 1, "arrive", (person, new))]
        events += [Fact("s", 2, "located", arrived, (person, new))]
        events += [Fact("s", 2, "located", not arrived, (person, old))] * labelled + [End("s", 3, True)]
    assert get_axioms(learn_from_events(events)) == approx_both_axioms(2 / 3)


@pytest.mark.parametrize("seed", range(20))
def test_learned_probability_equals_the_sample_frequency(seed):
    rng = random.Random(seed)
    places = LOCATIONS[: 3 + seed % 3]
    visits = [(rng.choice(PEOPLE), *rng.sample(places, 2), rng.random() < 0.87) for _ in range(50)]
    assert get_axioms(learn_from_dialogues("".join(format_visit(*x) for x in visits))) == approx_both_axioms(
        sum(x[3] for x in visits) / 50
    )


@pytest.mark.parametrize("scale", [0.001, 1, 1000])
def test_interpretations_count_by_their_weights(scale):
    text = "".join(
        f"weight {w * scale}\n{format_visit(*x)}" for w, x in zip([3, 1, 1], THREE_VISITS, strict=True)
    )
    assert get_axioms(learn_from_dialogues(text)) == approx_both_axioms(0.8)


def generate_story(rng, move, take, release):
    """Return the text and the expected answers of a story whose questions are all about objects."""
    location = {person: rng.choice(LOCATIONS) for person in PEOPLE}
    lines, truth, holder, lying = [f"{x} {move[0]} to the {location[x]}." for x in PEOPLE], [], {}, {}
    for _ in range(25):
        person, item = rng.choice(PEOPLE), rng.choice(["spanner", "torch"])
        if holder.get(item) == person and rng.random() < 0.5:
            lines.append(f"{person} {release} the {item}.")
            lying[item] = location[holder.pop(item)]
        elif item not in holder and lying.get(item, location[person]) == location[person]:
            lines.append(f"{person} {take} the {item}.")
            holder[item] = person
        elif rng.random() < 0.15:
            lines.append(f"{person} pointed at the {rng.choice(LOCATIONS)}.")
        else:
            location[person] = rng.choice(LOCATIONS)
            lines.append(f"{person} {rng.choice(move)} to the {location[person]}.")
        if (item in holder or item in lying) and rng.random() < 0.3:
            lines.append(f"Where is the {item}?\t{location[holder[item]] if item in holder else lying[item]}")
            truth.append(lines[-1].partition("\t")[2])
    return "\n".join(lines) + "\n\n", truth


@pytest.mark.parametrize(
    "verbs", [(["strolled", "ran"], "lifted", "released"), (["dropped", "blorped"], "left", "took")]
)
def test_verb_effects_on_a_hidden_fluent_are_learned(verbs):
    rng = random.Random(1)
    stories = [generate_story(rng, *verbs) for _ in range(60)]
    model = learn_from_dialogues("".join(text for text, _ in stories[:40]))
    assert set(get_axioms(model).values()) == {1.0}
    assert not any(axiom.startswith("point") for axiom in get_axioms(model))
    assert ask_questions("".join(text for text, _ in stories[40:]), model) == [
        x for _, xs in stories[40:] for x in xs
    ]


def test_given_fact_is_not_evidence_against_a_verb():
    text = "Ines arrives in the yard. Where is Ines? Yard. Ines arrives in the attic. Where is Ines? Attic.\n"
    text += "Ines arrives in the yard. Ines is in the cellar. Where is Ines? Cellar.\n\n"
    assert get_axioms(learn_from_dialogues(text * 5)) == approx_both_axioms(1.0)


def test_conditions_are_found_in_a_noisy_recording():
    rng, events, on, plugged = random.Random(2), [], set(), set()
    for t in range(800):
        action, lamp = rng.choice(["press", "press", "plug", "unplug", "dust"]), f"lamp#{rng.randrange(6)}"
        if action == "press" and lamp in plugged and rng.random() < 0.8:
            on.add(lamp)
        elif action == "plug":
            plugged.add(lamp)
        elif action == "unplug":
            plugged, on = plugged - {lamp}, on - {lamp}
        if rng.random() < 0.01:
            on ^= {lamp}
        events += [Action("s", t, action, (lamp,)), Fact("s", t, "lit", lamp in on, (lamp,))]
        events += [Fact("s", t, "powered", lamp in plugged, (lamp,))] * (rng.random() < 0.2)
    expected = {
        "plug(T) initiates powered(T).": 1,
        "press(T) initiates lit(T) when powered(T).": 0.8,
        "unplug(T) terminates lit(T).": 1,
        "unplug(T) terminates powered(T).": 1,
    }
    assert get_axioms(learn_from_events(events)) == pytest.approx(expected, abs=0.07)


def test_closer_action_is_chosen_among_equally_likely_causes():
    events = []
    for n in range(30):
        rag = (f"rag#{n}",)
        events += [Action("s", n, name, rag) for name in ("fetch", "soak")] + [Fact("s", n, "wet", True, rag)]
    assert get_axioms(learn_from_events(events)) == {"soak(T) initiates wet(T).": 1.0}


def test_a_given_model_is_the_bias_and_is_kept():
    given = """action arrive(person, place), wave(person). fluent located(person, place), seen(person).
        unique located(P, _). 0.2 :: arrive(A, B) initiates located(A, B). 0.3 :: wave(P) initiates seen(P)."""
    model = learn_from_dialogues("".join(format_visit(*x) for x in THREE_VISITS), given)
    expected = {"arrive(A, B) initiates located(A, B).": 2 / 3, "wave(P) initiates seen(P).": 0.3}
    assert get_axioms(model) == pytest.approx(expected, abs=1e-6)
    assert model.statements[:3] == parse_model(given).statements[:3]


def test_undeclared_names_are_reported():
    events = [
        Action("s", 0, "wave"),
        Action("s", 1, "nod"),
        Fact("s", 2, "seen", True),
        Fact("s", 2, "x", True),
    ]
    warnings = []
    learn_from_events(events, "action wave. fluent seen.", warn=warnings.append)
    assert len(warnings) == 1 and warnings[0].endswith("nod, x")


@pytest.mark.parametrize("text", ["Ines ran to the yard.", "Ines is in the yard. Ines ran to the attic."])
def test_data_without_evidence_are_rejected(text):
    with pytest.raises(UserError, match="nothing to learn from"):
        learn_from_dialogues(text)


def test_each_kind_of_question_is_answered():
    model = parse_model(
        "action go(person, place). fluent located(person, place), holding(person, thing)."
        "0.9 :: go(P, L) initiates located(P, L). go(P, L) terminates located(P, _). initially located(bob, hall)."
    )
    talk = {
        "Where is Bob?": "hall",
        "Bob is in the yard. Is Bob in the hall?": "no",
        "Where is Ines?": "unknown",
        "Ines went to the yard. Who is in the yard?": "bob,ines",
        "Ines is either in the attic or the cellar. Is Ines in the attic?": "maybe",
        "Is Ines in the yard?": "no",
        "Where is she?": "attic or cellar",
        "What is Ines carrying?": "nothing",
        "Ines has the key. Does Ines have the key?": "yes",
    }
    assert ask_questions("\n".join(talk), model) == list(talk.values())
    warnings = []
    assert ask_questions(
        "Bob flew to the attic.\nBob flew to the yard.\nWhere is Bob?", model, warnings.append
    ) == ["hall"]
    assert warnings == ["talk:1: the model does not know fly, so it changes nothing"]
    with pytest.raises(UserError, match="talk:1: the model has no fluent running"):
        ask_questions("Is the tap on?", model)


def test_the_commands_learn_and_answer(intentd, tmp_path):
    model = tmp_path / "learned.rules"
    assert (
        intentd("effects", "-", "-o", model, input="".join(format_visit(*x) for x in THREE_VISITS)).returncode
        == 0
    )
    before = model.read_text()
    assert "0.666667 :: arrive(P, L) terminates located(P, _)." in before
    lies = "1 Omar arrives in the yard.\n2 Where is Omar? \tattic\t1\n3 Is Omar in the attic? \tyes\t1\n"
    assert intentd("answer", "-", "--model", model, input=lies).stdout == "yard\nno\n"
    refused = intentd("effects", "-", "-o", model, input="Omar arrives in the yard.\nWobble the yard.\n")
    assert (refused.returncode, model.read_text()) == (2, before)
    assert refused.stderr.startswith("standard input:2: cannot read 'Wobble the yard.'")


def test_model_comments_are_preserved_across_runs():
    text = """# My house
    action arrive(person, place).
    fluent located(person, place).
    arrive(P, L) initiates located(P, L).  # by the door sensor
    """
    for _ in range(2):
        text = format_rule_file(
            learn_from_dialogues("".join(format_visit(*x) for x in THREE_VISITS), text).statements
        )
        assert text.count("# My house") == text.count("# by the door sensor; facts for") == 1
        assert all(line.count("facts for") < 2 for line in text.splitlines())
