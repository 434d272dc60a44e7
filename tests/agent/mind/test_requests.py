import json

import pytest

from adapters.handmethat.live import HandMeThatFeed
from agent.mind.messages import Assist
from agent.mind.tracker import Tracker
from rules.errors import UserError
from rules.events import Action, Fact, Feedback
from rules.load import load_model, parse_model, resolve_model_path
from rules.syntax.printer import format_statement

PACK_TEXT = resolve_model_path("handmethat").read_text()
HISTORY = [
    "move floor table",
    "pick-up-at-location book#0 table",
    "move table floor",
    "open-receptacle-at-location box#0 floor",
    "put-inside-receptacle-at-location book#0 box#0 floor",
]
SCENE = {
    "box#0": {"ontop": "floor"},
    "book#0": {"ontop": "table"},
    "book#1": {"ontop": "shelf"},
    "book#2": {"inside": "sack#0", "states": {"dusty": True}},
    "sack#0": {"ontop": "shelf", "states": {"open": True, "color": "red"}},
    "hat#0": {"ontop": "shelf"},
    "hat#1": {"ontop": "table", "states": {"dusty": True}},
    "apple#0": {"ontop": "table"},
}
OPENING = """Welcome to the world!
In the room, there is the human, a table, a shelf.
The human agent has taken a list of actions towards a goal, which includes:
Human moves to the table.
Human picks up the book#0 at the table.
Human moves to the floor.
Human opens the box#0 at the floor.
Human puts the book#0 into the box#0.
Human stops and says, 'Hand me {}.'
You see floor.
On floor you can see  open box#0. In box#0 you can see  book#0.
"""
TABLE = "You see table.\nOn table you can see  dusty hat#1,  apple#0.\n"
SHELF = "On shelf you can see  book#1,  red open sack#0,  hat#0. In sack#0 you can see  dusty book#2.\n"
TURN = "Now it is your turn to help human to achieve the goal!\n"


class Session:
    def __init__(self, text=PACK_TEXT):
        self.model = parse_model(text)
        self.tracker, self.feed = Tracker(self.model), HandMeThatFeed("s")

    def observe(self, *events):
        messages = [message for event in events for message in self.tracker.observe(event)]
        return [x for x in messages if isinstance(x, Assist) and x.name == "bring"]

    def send(self, text):
        return self.observe(*self.feed.feed(text.encode(), 0.0))

    def ask(self, words="that"):
        return self.send(OPENING.format(words) + TABLE + SHELF + TURN)

    def report(self, assist, result):
        return self.observe(Feedback("s", assist.t, assist.id, result))


def answer_episode(description, **fields):
    actions = [{"name": f"human-{x.split()[0]}", "arguments": ["h", *x.split()[1:]]} for x in HISTORY]
    episode = {
        "action_list": actions,
        "initial_object_dict": SCENE,
        "utterance": ["bring_me", description, None],
    }
    return Session().send(json.dumps(episode | fields))


def test_the_answer_names_the_object_its_position_and_the_evidence():
    [start] = Session().ask("the dusty one")
    assert start.args == ("book#2", "sack#0", "shelf")
    assert start.p > 0.8
    assert [x.args for x in start.alternatives] == [("hat#1", "table", "table")]
    assert "book#0 is already moved to box#0, and this is one of 2 left, in sack#0" in start.because[0].text


@pytest.mark.parametrize(
    ("words", "description", "expected"),
    [
        ("the clean one on the shelf", {"dusty": False, "ontop": "shelf"}, "book#1"),
        ("the food", {"class": "FOOD"}, "apple#0"),
        ("the dusty headwear", {"dusty": True, "subclass": "headwear"}, "hat#1"),
        ("the red one", {"color": "red"}, "sack#0"),
    ],
)
def test_json_and_text_give_the_same_answer_whatever_the_hidden_fields(words, description, expected):
    hidden = {
        "goal_idx": 3,
        "_meaning": ["bring_me", {"type": "box"}, None],
        "_objects_in_meaning": [["box#0", None]],
    }
    [from_text], [from_json, _] = Session().ask(words), answer_episode(description, **hidden)
    assert from_text.args[0] == expected
    assert (from_json.args, from_json.p) == (from_text.args, from_text.p)


def test_an_opening_sent_line_by_line_is_answered_once_at_its_end():
    session = Session()
    *earlier, [start] = map(session.send, (OPENING.format("that") + TABLE + SHELF + TURN).splitlines())
    assert not any(earlier)
    assert start.p == Session().ask()[0].p


@pytest.mark.parametrize("words", ["the blue one", "the purple one", "the spoon"])
def test_words_that_fit_nothing_are_not_answered(words):
    assert Session().ask(words) == []


def test_a_request_without_a_scene_is_not_answered():
    assert answer_episode({}, initial_object_dict=None) == []


def test_an_unlikely_answer_waits_while_places_are_unsearched():
    session = Session()
    assert session.send(OPENING.format("that") + TURN) == session.send(TABLE) == []
    [start] = session.send(SHELF)
    assert start.args[0] in ("book#1", "book#2")


def test_each_declined_object_is_followed_by_the_next_until_none_is_left():
    session = Session()
    [start], offered = session.ask(), []
    while start:
        offered.append(start)
        ending, *starts = session.report(start, "declined")
        assert ending.reason == "declined"
        [start] = starts or [None]
    assert sorted(x.args[0] for x in offered) == sorted(SCENE)
    assert {x.args[0] for x in offered[:2]} == {"book#1", "book#2"}
    assert min(x.p for x in offered) < 0.5


def test_declined_renormalizes_and_failed_does_not():
    following = {}
    for result in ("declined", "failed"):
        session = Session()
        [start] = session.ask("the one on the table")
        _, following[result] = session.report(start, result)
    assert following["failed"].p == start.alternatives[0].p
    assert following["declined"].p == pytest.approx(following["failed"].p / (1 - start.p), rel=0.001)


def test_done_and_expiry_bring_no_other_object_but_a_new_request_does():
    session = Session()
    [start] = session.ask()
    assert [x.state for x in session.report(start, "done")] == ["done"]
    assert session.send(SHELF) == []
    [again] = session.send("Human stops and says, 'Hand me that.'")
    assert again.args == start.args
    assert again.id != start.id
    assert [(x.state, x.reason) for x in session.observe(Fact("s", 100.0, "dusty", True, ("bed",)))] == [
        ("cancel", "expired")
    ]


def test_the_robots_steps_keep_the_answer_open_and_the_persons_pick_up_ends_it():
    session = Session()
    [start] = session.ask("the dusty one")
    session.report(start, "accepted")
    assert session.send("You pick up the book (book#2) from the red sack at the shelf.") == []
    assert session.send("On table you can see  pen#0.") == []
    [ending] = session.observe(Action("s", 9.0, "pick_up", ("book#1", "shelf")))
    assert ending.reason == "unneeded"


def test_a_guard_passes_over_an_object_and_retries_repeat_it():
    session = Session(PACK_TEXT.replace("at Place cooldown 0s", "at Place, not dusty(X) retries 1"))
    [start] = session.ask()
    assert start.args[0] == "book#1"
    assert [x.state for x in session.report(start, "failed")] == ["cancel"]
    [retry] = session.observe(Fact("s", start.t + 2, "dusty", True, ("bed",)))
    assert retry.args == start.args
    assert session.report(retry, "failed")[1].args[0] not in ("book#1", "book#2")


def test_eviction_and_export_change_no_answer():
    def run_session(interrupt):
        session, answers = Session(), []
        for line in (OPENING.format("the clean one") + TABLE + SHELF + TURN).splitlines()[1:]:
            answers += session.send(line)
            interrupt(session)
        for _ in range(2):
            answers += session.report(answers[-1], "declined")
            interrupt(session)
        return answers

    def move_state(session):
        data, session.tracker = session.tracker.export_state(), Tracker(session.model)
        session.tracker.import_state(data)

    expected = run_session(lambda _: None)
    assert len(expected) == 5
    assert run_session(lambda session: session.tracker.get_stream("s").evict()) == expected
    assert run_session(move_state) == expected


def test_the_statements_print_as_they_are_written():
    texts = [text for x in parse_model(PACK_TEXT).statements if "request" in (text := format_statement(x))]
    assert [text for text in texts if text.startswith(("learned", "assist"))] == [
        line for line in PACK_TEXT.splitlines() if line.startswith(("learned request", "assist bring"))
    ]


def test_requested_is_still_a_valid_name():
    model = parse_model("action request. fluent requested(thing). assist a(X) when requested(X) ttl 5s.")
    assert model.get_names("fluent") == ["requested"]


def test_missing_weights_are_an_error(tmp_path):
    with pytest.raises(UserError, match="nothing infers `requested`"):
        parse_model("action a. assist bring(X) when requested X from _ at _.")
    path = tmp_path / "m.rules"
    path.write_text("action a. learned request from 'handmethat.safetensors' hash 'f'.")
    with pytest.raises(UserError, match="copy it with the rule file"):
        load_model(str(path))
