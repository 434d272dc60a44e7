import gzip

import pytest

from adapters.dialogues.ontology import load_ontology
from adapters.dialogues.script import read_dialogues
from adapters.dialogues.sentences import ActionStatement, Claim, Question, Reply, SentenceParser
from adapters.recordings import read_events
from rules.errors import UserError
from rules.events import Action, Fact

PLAIN_TEXT = """Ines is located in the attic.
Ines arrives in the dining room.
Where is Ines?
In the dining room.

Omar is in the yard.
Omar arrives in the attic.
Is Omar in the attic?
No.
"""


def parse_dialogues(text, **options):
    return list(
        read_dialogues(text.splitlines(keepends=True), "talk.txt", SentenceParser(load_ontology()), **options)
    )


def parse_turns(text, **options):
    return [[turn[1:] for turn in dialogue.turns] for dialogue in parse_dialogues(text, **options)]


@pytest.mark.parametrize(
    ("sentence", "meaning"),
    [
        ("Ines went back to the cellar.", ActionStatement("go", ("ines", "cellar"))),
        ("Ines sauntered into the pantry.", ActionStatement("saunter", ("ines", "pantry"))),
        ("Ines hurries to the store room", ActionStatement("hurry", ("ines", "store_room"))),
        ("Then Ines picked the spanner up there.", ActionStatement("pick_up", ("ines", "spanner"))),
        ("Ines picks up a spanner.", ActionStatement("pick_up", ("ines", "spanner"))),
        ("Ines put the cup in the sink.", ActionStatement("put_in", ("ines", "cup", "sink"))),
        ("Ines gave the key to Omar.", ActionStatement("give_to", ("ines", "key", "omar"))),
        ("Ines came from the yard.", ActionStatement("come_from", ("ines", "yard"))),
        ("The robot opened the door.", ActionStatement("open", ("robot", "door"))),
        ("Zoë sneezed!", ActionStatement("sneeze", ("zoë",))),
        ("Ines is no longer in the yard.", Claim("located", (("ines", "yard"),), False)),
        ("Ines isn't in the yard.", Claim("located", (("ines", "yard"),), False)),
        ("Ines has the key.", Claim("holding", (("ines", "key"),), True)),
        ("Ines does not have the key.", Claim("holding", (("ines", "key"),), False)),
        ("The tap is off.", Claim("running", (("tap",),), False)),
        (
            "Bob is either in the yard or the hall.",
            Claim("located", (("bob", "yard"), ("bob", "hall")), True),
        ),
        ("Where is the key?", Question("located", ("key", "_"))),
        ("Who is in the yard?", Question("located", ("_", "yard"))),
        ("Who has the key?", Question("holding", ("_", "key"))),
        ("What is Ines carrying?", Question("holding", ("ines", "_"))),
        ("Does Ines have the key?", Question("holding", ("ines", "key"))),
        ("Is the door closed?", Question("opened", ("door",), False)),
    ],
)
def test_a_sentence_parses_to_its_meaning(sentence, meaning):
    assert parse_turns(sentence) == [[(1, meaning, None)]]


def test_several_subjects_and_pronouns():
    (turns,) = parse_turns(
        "Ines and Omar go to the yard. After that they ran to the hall. Where is Omar? The hall."
    )
    assert [meaning.args for _, meaning, _ in turns[:4]] == [
        (person, place) for place in ("yard", "hall") for person in ("ines", "omar")
    ]
    assert turns[4] == (3, Question("located", ("omar", "_")), Reply(None, ("hall",)))


@pytest.mark.parametrize(
    "sentence",
    [
        "Colourless green ideas sleep furiously.",
        "Ines the yard to.",
        "Ines goes to.",
        "Ines went to the yard quickly.",
        "Ines never went to the yard.",
        "Ines did not go to the yard.",
        "Nobody went to the yard.",
        "Ines is tired.",
        "Ines is in.",
        "Why is Ines in the yard?",
        "In the yard.",
        "Is Ines in the yard? Hall.",
        "Where is Ines? Yes.",
        "Where is Ines? In the paint shop.",
        "weight -1",
        "Ines went " + "to the yard " * 20,
    ],
)
def test_parse_errors_name_the_sentence_and_line(sentence):
    with pytest.raises(UserError, match=r"^talk\.txt:3: ") as error:
        parse_dialogues(f"# a note\nOmar went to the hall.\n{sentence}\n")
    assert sentence.split()[-1].strip(".?") in str(error.value)


def test_every_layout_gives_the_same_dialogues():
    lines = PLAIN_TEXT.replace("\n\n", "\n").splitlines()
    labelled = "\n\n".join(f"- S.{1 + i // 4}.{1 + i % 4} {line}" for i, line in enumerate(lines))
    numbered = (
        "1 Ines is in the attic.\n2 Ines arrived in the dining room.\n3 Where is Ines? \tdining room\t2\n"
        "1 Omar is in the yard.\n\n2 Omar arrived in the attic.\n3 Is Omar in the attic?  no  1 2\n"
    )
    paragraphs = " ".join(lines[:4]) + "\n\n" + " ".join(lines[4:]).replace("No.", "No, he is not.")
    assert len(parse_turns(PLAIN_TEXT)) == 2
    assert (
        parse_turns(PLAIN_TEXT) == parse_turns(labelled) == parse_turns(numbered) == parse_turns(paragraphs)
    )


@pytest.mark.parametrize("answer", ["\tyes\t1", "\tyard\t1", "\t?\t", "\tOmar went to the hall", "\nXXX", ""])
def test_answers_can_be_skipped(answer):
    text = "Omar went to the yard.\nWhere is Omar? {}\nOmar is in the hall.\n"
    assert parse_turns(text.format(answer), include_answers=False) == parse_turns(text.format(""))


def test_an_invalid_sentence_is_not_skipped_as_an_answer():
    with pytest.raises(UserError, match=r"talk\.txt:2: "):
        parse_dialogues("Where is Omar?\nInes and Omar never went to the hall.\n", include_answers=False)


def test_a_dialogue_with_too_many_objects_is_rejected():
    with pytest.raises(UserError, match=r"talk\.txt:1000: .*1,000 objects"):
        parse_dialogues("".join(f"Ines is in the room{n}.\n" for n in range(2000)))


def test_a_dialogue_may_have_a_weight():
    assert [x.weight for x in parse_dialogues(f"weight 0.25\n{PLAIN_TEXT}prob(0.5).\n\nBob sneezes.")] == [
        0.25,
        0.5,
        1.0,
    ]


def test_a_file_of_dialogues_is_a_recording(tmp_path):
    (tmp_path / "talk.txt.gz").write_bytes(
        gzip.compress(PLAIN_TEXT.replace("\n", "\r\n").encode("utf-8-sig"))
    )
    assert list(read_events(str(tmp_path / "talk.txt.gz"))) == [
        Fact("talk", 1, "located", True, ("ines", "attic")),
        Action("talk", 2, "arrive", ("ines", "dining_room")),
        Fact("talk", 3, "located", False, ("ines", "attic")),
        Fact("talk", 3, "located", True, ("ines", "dining_room")),
        Fact("talk-2", 1, "located", True, ("omar", "yard")),
        Action("talk-2", 2, "arrive", ("omar", "attic")),
        Fact("talk-2", 3, "located", False, ("omar", "attic")),
    ]


def test_an_adjacent_ontology_extends_the_vocabulary(tmp_path):
    path = tmp_path / "talk.txt"
    path.write_text("Ines slid into the paint shop.\nThe drill is blunt.\n")
    with pytest.raises(UserError, match=r"talk\.txt:1: .*'slid'"):
        list(read_events(str(path)))
    (tmp_path / "ontology.toml").write_text(
        '[kinds]\nplace = ["paint shop"]\n[verbs]\nslide = ["slid"]\n'
        '[states.sharp]\nof = ["thing"]\nis = ["sharp"]\nis_not = ["blunt"]\n'
    )
    assert list(read_events(str(path))) == [
        Action("talk", 1, "slide", ("ines", "paint_shop")),
        Fact("talk", 2, "sharp", False, ("drill",)),
    ]
    (tmp_path / "ontology.toml").write_text("[nouns]\n")
    with pytest.raises(UserError, match=r"ontology\.toml: .*nouns"):
        list(read_events(str(path)))
