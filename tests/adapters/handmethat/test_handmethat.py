import json
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.handmethat.live import HandMeThatFeed
from adapters.recordings import ReadOptions, read_events
from rules.errors import InputError, UserError
from rules.events import Action, End, Fact, Label, format_ground_atom

# The action object, its sentence, and the action that both mean.
HUMAN = [
    ("move floor sink", "moves to the sink", "move_to(sink)"),
    ("pick-up-at-location rag#2 bed", "picks up the rag#2 at the bed", "pick_up(rag#2,bed)"),
    (
        "pick-up-from-receptacle-at-location tea_bag#1 box#0 bed",
        "picks up the tea_bag#1 from the box#0 at the bed",
        "pick_up(tea_bag#1,box#0)",
    ),
    ("put-inside-location rag#2 sink", "puts the rag#2 into the sink", "put(rag#2,sink)"),
    ("put-ontop-location rag#2 bed", "puts the rag#2 on the bed", "put(rag#2,bed)"),
    (
        "put-inside-receptacle-at-location pen#0 box#1 bed",
        "puts the pen#0 into the box#1",
        "put(pen#0,box#1)",
    ),
    (
        "put-ontop-receptacle-at-location pen#0 tray#1 bed",
        "puts the pen#0 on the tray#1",
        "put(pen#0,tray#1)",
    ),
    ("open-location oven", "opens the oven", "open(oven)"),
    ("close-location oven", "closes the oven", "close(oven)"),
    ("open-receptacle-at-location box#1 bed", "opens the box#1 at the bed", "open(box#1)"),
    ("close-receptacle-at-location box#1 bed", "closes the box#1 at the bed", "close(box#1)"),
    ("toggle-on-location sink", "toggles the sink on", "toggle_on(sink)"),
    ("toggle-off-location sink", "toggles the sink off", "toggle_off(sink)"),
    ("toggle-on-movable-at-location lamp#0 bed", "toggles the lamp#0 on at the bed", "toggle_on(lamp#0)"),
    ("toggle-off-movable-at-location lamp#0 bed", "toggles the lamp#0 off at the bed", "toggle_off(lamp#0)"),
    ("heat-obj egg#0 oven", "heats the egg#0 up with the oven", "heat(egg#0)"),
    ("cool-obj egg#0 refrigerator", "cools the egg#0 down in the refrigerator", "cool(egg#0)"),
    (
        "slice-obj egg#0 knife#1 bed",
        "slices up the egg#0 with the knife#1 at the bed",
        "slice(egg#0,knife#1)",
    ),
    ("soak-obj rag#2 sink", "makes the rag#2 soaked in the sink", "soak(rag#2)"),
    (
        "clean-obj-at-location shoe#0 rag#2 bed",
        "cleans up the shoe#0 with the rag#2 at the bed",
        "clean(shoe#0,rag#2)",
    ),
    ("clean-location rag#2 oven", "cleans up the rag#2 with the oven", "clean(oven,rag#2)"),
]
# The command, its reply, and the action that both mean.
ROBOT = [
    ("pick up shoe", "pick up the shoe from the floor", "pick_up(shoe#0,floor)"),
    ("move to bed", "move from the floor to the bed", "move_to(bed)"),
    ("put shoe onto bed", "put the shoe on the bed", "put(shoe#0,bed)"),
    ("open box 1", "open the large red box (box#1)", "open(box#1)"),
    (
        "pick up rag 2 from box 1",
        "pick up the rag (rag#2) from the large red box (box#1) at the bed",
        "pick_up(rag#2,box#1)",
    ),
    ("close box 1", "close the large red box (box#1)", "close(box#1)"),
    ("clean shoe with rag 2", "clean up the shoe with the rag (rag#2)", "clean(shoe#0,rag#2)"),
    ("put rag 2 into jar", "put the rag (rag#2) into the small jar at the bed", "put(rag#2,jar#0)"),
    ("pick up egg 1", "pick up the egg (egg#1) from the bed", "pick_up(egg#1,bed)"),
    ("toggle on sink", "toggle the sink on", "toggle_on(sink)"),
    ("toggle off lamp 0", "toggle the lamp (lamp#0) off", "toggle_off(lamp#0)"),
    ("soak rag 2", "make the rag (rag#2) soaked in the sink", "soak(rag#2)"),
    ("heat egg 1", "heat the egg (egg#1) up with the oven", "heat(egg#1)"),
    ("cool egg 1", "cool the egg (egg#1) down with the refrigerator", "cool(egg#1)"),
    ("slice egg 1 with knife", "slice up the egg (egg#1) with the knife", "slice(egg#1,knife#0)"),
    ("move to human", "move from the bed to the human", "move_to(human)"),
    ("take pen 0 from human", "take the pen (pen#0) from human", "take(pen#0)"),
    ("give egg 1 to human", "give the egg (egg#1) to human", "give(egg#1)"),
]


def build_action_object(words):
    name, *arguments = words.split()
    return {"name": f"human-{name}", "arguments": ["h", *arguments]}


EPISODE = {
    "goal_idx": 7,
    "action_list": [build_action_object(words) for words, _, _ in HUMAN],
    "utterance": ["bring_me", {"type": "egg", "cooked": False, "frozen": True}, None],
    "demo_actions": [command for command, _, _ in ROBOT],
    "initial_object_dict": {
        "sink": {"states": {"toggled": True, "dusty": False}},
        "box#1": {"ontop": "bed", "states": {"open": True, "color": "red"}},
        "rag#2": {"inside": "box#1", "states": {"soaked": False}},
    },
}
HISTORY = (
    "\nThe human agent has taken a list of actions towards a goal, which includes:\n"
    + "".join(f"Human {sentence}.\n" for _, sentence, _ in HUMAN)
    + "Human stops and says, 'Please hand me the uncooked, frozen egg.'\n"
)
OPENING = f"Welcome to the world!\nIn the room, there is the human, a bed.\n{HISTORY}You are at the floor.\n"
REPLIES = [
    f"You are holding nothing.\nRecall your task:\n{HISTORY}",
    "The valid actions you can perform:\nmove to [LOCATION];\nquestion: where is the object you want.\n",
    "You see open oven.\nIn oven you can see  egg#0. \nHuman is currently holding nothing.\n",
    "I cannot understand.",
    "You are not able to do so.",
    "Not any specific type.",
    "Inside the sink.",
    "Put it at the sofa.",
    "No, I mean the not dusty one.",
    *(f"You {reply}." for _, reply, _ in ROBOT),
    "You reach the goal!\n",
]
STEPS = [
    *((atom, None) for _, _, atom in HUMAN),
    ("request(bring,egg)", None),
    *((atom, "robot") for _, _, atom in ROBOT),
    ("end", None),
]
TIMELINE = [(float(t), *step) for t, step in enumerate(STEPS)]
SPELLINGS = {
    "hashes": lambda text: text,
    "spaces": lambda text: text.replace("#", " "),
    "coloured": lambda text: re.sub(r"(Human|You) ", "\x1b[1m\\1\x1b[0m\xa0", text),
    "one line": lambda text: " ".join(text.replace("#", " ").replace(",", "").split()),
}


def get_timeline(events):
    return [
        (e.t, format_ground_atom(e.action, e.args), e.by) if isinstance(e, Action) else (e.t, "end", None)
        for e in events
        if isinstance(e, Action | End)
    ]


def feed_messages(*messages, feed=None):
    feed = feed or HandMeThatFeed("s")
    payloads = [(m if isinstance(m, str) else json.dumps(m)).encode() for m in messages]
    return [event for payload in payloads for event in feed.feed(payload, now=1e9)]


def test_an_episode_gives_its_goal_its_scene_and_one_step_a_second():
    events = feed_messages(EPISODE)
    assert events[0] == Label("s", 0.0, events[-1].t, "goal_7")
    assert [(e.t, format_ground_atom(e.fluent, e.args), e.holds) for e in events if isinstance(e, Fact)] == [
        *((0.0, atom, True) for atom in ("at(floor)", "running(sink)", "ontop(box#1,bed)", "opened(box#1)")),
        *((0.0, atom, True) for atom in ("color(box#1,red)", "inside(rag#2,box#1)")),
        *((len(HUMAN), atom, True) for atom in ("specified(cooked,no)", "specified(frozen,yes)")),
    ]
    assert get_timeline(events) == TIMELINE
    assert HandMeThatFeed("s").feed(msgspec.msgpack.encode(EPISODE), 0.0) == events


@pytest.mark.parametrize("respell", SPELLINGS.values(), ids=SPELLINGS)
def test_text_gives_what_the_json_gives_however_it_is_split(respell):
    messages = [respell(text) for text in (OPENING, *REPLIES)]
    assert get_timeline(feed_messages(*messages)) == TIMELINE
    assert get_timeline(feed_messages(" ".join(messages))) == TIMELINE
    assert (
        get_timeline(feed_messages(*(line for message in messages for line in message.split("\n"))))
        == TIMELINE
    )


def list_facts(events):
    return [
        ("" if e.holds else "not ") + format_ground_atom(e.fluent, e.args)
        for e in events
        if isinstance(e, Fact)
    ]


@pytest.mark.parametrize("respell", SPELLINGS.values(), ids=SPELLINGS)
def test_a_description_gives_facts_between_two_changes_of_describing(respell):
    text = (
        "You see dusty open oven.\nIn oven you can see  red large closed box#1,  toggled-on modem#0. "
        "In box#1 you can see  tea_bag#2. \nYou see bed.\nOn bed you can see nothing. "
    )
    assert list_facts(feed_messages(respell(text))) == [
        *("describing", "dusty(oven)", "opened(oven)", "inside(box#1,oven)", "color(box#1,red)"),
        *("size(box#1,large)", "not opened(box#1)", "inside(modem#0,oven)", "running(modem#0)"),
        *("not unsearched(oven)", "inside(tea_bag#2,box#1)", "not unsearched(bed)", "not describing"),
    ]


@pytest.mark.parametrize(
    ("words", "description", "constraints"),
    [
        ("that", {}, []),
        ("the clean, red one", {"dusty": False, "color": "red"}, ["color,red", "dusty,no"]),
        ("the toggled-on tool", {"toggled": False, "class": "TOOL"}, ["running,no"]),
        ("the not soaked rag on the bed", {"soaked": False, "ontop": "bed"}, ["ontop,bed", "soaked,no"]),
        (
            "the closed one in the small red box",
            {"open": False, "inside": "box#0"},
            ["inside,box#0", "opened,no"],
        ),
        (
            "the unsliced one on the large tray (tray#2)",
            {"sliced": False, "ontop": "tray#2"},
            ["ontop,tray#2", "sliced,no"],
        ),
    ],
)
def test_words_and_json_give_the_same_constraints(words, description, constraints):
    expected = [f"specified({pair})" for pair in constraints]
    for respell in SPELLINGS.values():
        assert list_facts(feed_messages(respell(f"Human stops and says, 'Hand me {words}.'"))) == expected
    assert (
        list_facts(feed_messages({"action_list": [], "utterance": ["bring_me", description, None]}))
        == expected
    )


def test_action_objects_may_come_singly_or_in_an_array():
    assert get_timeline(feed_messages(*EPISODE["action_list"])) == TIMELINE[: len(HUMAN)]
    assert get_timeline(feed_messages(EPISODE["action_list"])) == TIMELINE[: len(HUMAN)]


def test_merging_makes_the_robots_steps_the_persons():
    events = feed_messages(EPISODE, feed=HandMeThatFeed("s", merge_robot=True))
    assert get_timeline(events) == [(t, atom, None) for t, atom, _ in TIMELINE]


@pytest.mark.parametrize("opening", [OPENING, HISTORY, EPISODE], ids=["welcome", "task", "json"])
def test_a_new_opening_ends_the_last_episode_and_the_clock_continues(opening):
    steps = get_timeline(feed_messages(OPENING, opening))
    assert [t for t, _, _ in steps] == list(range(len(steps)))
    assert [atom for _, atom, _ in steps[len(HUMAN) :][:3]] == ["request(bring,egg)", "end", "move_to(sink)"]


def test_an_episode_ends_once():
    assert [atom for _, atom, _ in get_timeline(feed_messages(OPENING, *REPLIES, OPENING))].count("end") == 1


def test_stopping_the_game_ends_the_episode():
    assert isinstance(feed_messages(OPENING, "You stop the game.\n")[-1], End)


def test_a_long_blank_message_is_ignored():
    assert feed_messages(" " * 1_000_000) == []


def test_an_episode_may_have_no_history():
    task = "You cannot see whether the human agent has taken any actions towards the goal.\n"
    task += "Human stops and says, 'Soak it.'\n"
    assert get_timeline(feed_messages(task, f"Recall your task:\n{task}")) == [
        (0.0, "request(soak,something)", None)
    ]


@pytest.mark.parametrize(
    ("words", "utterance", "args"),
    [
        ("Can you give me that", ["bring_me", {}, None], "bring,something"),
        (
            "Bring me the one in the red box (box#1)",
            ["bring_me", {"inside": "box#1"}, None],
            "bring,something",
        ),
        ("Put the dusty, small tool over there", ["move_to", {"class": "TOOL"}, None], "move,tool"),
        ("Move the pen on the bed to the sofa", ["move_to", {"type": "pen"}, "sofa"], "move,pen"),
        ("Please put it to the sofa", ["move_to", {}, "sofa"], "move,something"),
        (
            "Toggle the toggled-on one on",
            ["change_state", {"toggled": False}, "toggle"],
            "toggle_on,something",
        ),
        ("Toggle on the lamp on the shelf", ["change_state", {"type": "lamp"}, "toggle"], "toggle_on,lamp"),
        ("Soak the not soaked footwear", ["change_state", {"subclass": "footwear"}, "soak"], "soak,footwear"),
        ("Clean the clean gym_shoe up", ["change_state", {"type": "gym_shoe"}, "clean"], "clean,gym_shoe"),
        ("Cool it down", ["change_state", {}, "cool"], "cool,something"),
        ("Heat up the uncooked, unsliced egg", ["change_state", {"type": "egg"}, "heat"], "heat,egg"),
        ("Open the closed box", ["change_state", {"type": "box"}, "open"], "open,box"),
    ],
)
def test_a_request_gives_its_verb_and_the_kind_named(words, utterance, args):
    expected = (0.0, f"request({args})", None)
    assert get_timeline(feed_messages(f"Human stops and says, '{words}.'")) == [expected]
    assert get_timeline(feed_messages({"action_list": [], "utterance": utterance}))[0] == expected


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (OPENING + "Human juggles.", "'Human juggles.' is not one of"),
        ("Human moves to the sink. Human moves to the si", "no full stop"),
        ("Human moves to the si\x07nk.", "control character"),
        ("move to sink", "not commands"),
        (build_action_object("fly bed"), "not one of HandMeThat's human actions"),
        ([build_action_object("move bed sink"), build_action_object("move sink")], "takes 3 arguments"),
        ({**EPISODE, "demo_actions": ["dance"]}, "robot commands"),
        ({**EPISODE, "utterance": ["change_state", {}, "melt"]}, "requests"),
        ({**EPISODE, "action_list": 3}, "at `action_list`"),
        ({"action": "put"}, "expected an episode"),
    ],
    ids=range(10),
)
def test_a_rejected_message_changes_nothing(message, reason):
    feed = HandMeThatFeed("s")
    events = feed_messages(OPENING, feed=feed)
    with pytest.raises(InputError, match=reason):
        feed_messages(message, feed=feed)
    assert get_timeline(events + feed_messages(*REPLIES, feed=feed)) == TIMELINE


WORDS = re.findall(r"\S+", " ".join([OPENING, *REPLIES]))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.integers(0, len(WORDS) - 1), st.sampled_from(WORDS) | st.text(max_size=3))
def test_garbled_text_is_rejected_or_has_consecutive_times(index, word):
    feed = HandMeThatFeed("s")
    try:
        events = feed_messages(" ".join([*WORDS[:index], word, *WORDS[index + 1 :]]), feed=feed)
    except InputError:
        events = []
    assert [t for t, _, _ in get_timeline(events)] == list(range(int(feed.export_state().next_time)))
    assert [event.t for event in events] == sorted(event.t for event in events)


def test_a_file_gives_the_events_that_publishing_it_gives(tmp_path):
    path = tmp_path / "s.json"
    path.write_text(json.dumps(EPISODE, indent=1))
    assert list(read_events(str(path))) == feed_messages(path.read_text())
    merged = read_events(str(tmp_path), options=ReadOptions(merge_robot=True))
    assert {by for _, _, by in get_timeline(merged)} == {None}


def test_each_line_of_episodes_or_transcripts_is_a_stream(tmp_path):
    transcript = {"reset": OPENING, "steps": [{"command": "?", "observation": text} for text in REPLIES]}
    path = tmp_path / "set.jsonl"
    path.write_text(f"{json.dumps(EPISODE)}\n{json.dumps(transcript)}\n")
    events = list(read_events(str(path)))
    for stream in ("set-0000", "set-0001"):
        assert get_timeline(event for event in events if event.stream == stream) == TIMELINE


def test_a_terminal_log_is_a_recording(tmp_path):
    path = tmp_path / "session.log"
    path.write_text("\n> a command\n".join([OPENING, *REPLIES]))
    assert get_timeline(read_events(str(path))) == TIMELINE
    path.write_text("Welcome to the world!\nHuman juggles.\n")
    with pytest.raises(UserError, match=r"session\.log:2: "):
        list(read_events(str(path)))
    path.write_text("Dear diary\n")
    with pytest.raises(UserError, match="check --format"):
        list(read_events(str(path), "handmethat"))
