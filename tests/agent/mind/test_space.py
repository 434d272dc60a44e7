"""Scenes through the tracker, and the pedestrian pack against its simulator's truth."""

from contextlib import suppress

import pytest
from msgspec import msgpack

from adapters.simulators import pedestrian
from adapters.tracks.live import TracksFeed
from agent.learn.batch import encode_episodes
from agent.learn.corpus import read_episodes
from agent.learn.scenes import delay_relations, derive_relations
from agent.mind.paths.constant_velocity import ConstantVelocityForecaster
from agent.mind.space import Space, SpaceState, remove_stream
from agent.mind.tracker import Tracker
from rules.compiler.program import compile_model
from rules.errors import InputError
from rules.events import Action, End, Label
from rules.load import load_model, parse_model
from rules.scenes import Entity, Scene
from rules.world.state import Assignment


def feed_scenes(scenes):
    feed = TracksFeed("s", scenes=True)
    return [item for scene in scenes for item in feed.feed_scene(scene)] + feed.finish()


def collect_messages(tracker, items):
    return [message for item in items for message in tracker.observe(item)]


def build_eastward_walk(frames):
    return [Scene("s", n / 10, (Entity("1", "person", n / 10, 0),)) for n in range(frames)]


@pytest.fixture(scope="module")
def lobby():
    simulated = list(pedestrian.simulate("s", 400, 11))
    scenes = [x for x in simulated if isinstance(x, Scene)]
    messages = collect_messages(Tracker(load_model("pedestrian")), feed_scenes(scenes))
    return [x for x in simulated if isinstance(x, Label)], {x.t: x for x in scenes}, messages


def find_matching_labels(message, labels):
    return [
        x
        for x in labels
        if x.stream == message.stream
        and x.t <= message.t <= x.until
        and message.intention == f"head_for({x.args[0]})"
    ]


def test_the_simulated_peoples_destinations_are_inferred_early(lobby):
    labels, _, messages = lobby
    started = [m for m in messages if m.kind == "intention" and m.state == "started"]
    right = {walk: m.t for m in started[::-1] for walk in find_matching_labels(m, labels)}
    assert len(right) >= 0.9 * len(started)
    assert len(right) >= 0.8 * len(labels) > 50
    assert sum((walk.until - t) / (walk.until - walk.t) for walk, t in right.items()) > 0.5 * len(right)


def test_doors_open_for_those_who_head_there_and_the_robot_yields_only_when_close(lobby):
    labels, scenes, messages = lobby
    assists = [m for m in messages if m.kind == "assist" and m.state == "start"]
    opened, yielded = ([m for m in assists if m.name == name] for name in ("open", "yield"))
    assert all(m.args[0].startswith("door#") for m in opened)
    right = sum(bool(find_matching_labels(m, labels)) for m in opened)
    assert right >= 0.9 * len(opened)
    assert right >= 0.8 * sum(x.args[0].startswith("door") for x in labels)
    assert yielded
    for message in yielded:
        positions = {x.id: complex(x.x, x.y) for x in scenes[round(message.t, 1)].entities}
        assert abs(positions[message.stream.removeprefix("s:")] - positions["r1"]) < 4


def test_relations_perform_the_steps_of_a_plan():
    model = parse_model("""action straight, start, reach(place). intention go_out lasts 1min.
        1 :: straight. 0.001 :: reach.
        landmark rack: (3, 0). landmark door: (7, 0). near(X) performs reach(X).
        0.05 :: go_out. 0.25 :: plan go_out: reach(rack), reach(door).
        assist open(door) when go_out, approaching(door).""")
    triggers = [
        m
        for m in collect_messages(Tracker(model), feed_scenes(build_eastward_walk(80)))
        if m.kind != "belief"
    ]
    assert [m.state for m in triggers] == ["started", "start", "done", "completed"]
    assert [m.t for m in triggers] == pytest.approx([1.8, 1.8, 5.8, 5.8], abs=0.11)


def test_a_person_who_returns_gets_their_relations_again():
    tracker = Tracker(parse_model("action stop. landmark a: (0, 0). x2 :: stop <- near(a)."))
    for t in 0.0, 0.1:
        (belief,) = tracker.observe(Scene("s", t, (Entity("1", "person", 0, 0), Entity("c", "cart", 0, 0))))
        assert belief.fluents == {"near(a)": 1}
        tracker.forget("s:1")


def test_paths_come_only_on_request_and_follow_the_forecast_action():
    def get_last_belief(likeliest_action, count):
        tracker = Tracker(parse_model(f"action start, straight, left. 50 :: {likeliest_action}."))
        if count:
            tracker.space.forecast_paths(ConstantVelocityForecaster(), count)
        return collect_messages(tracker, feed_scenes(build_eastward_walk(31)))[-1]

    assert get_last_belief("straight", 0).paths is None
    first, second = get_last_belief("straight", 2).paths
    assert first.p > second.p
    assert (first.step, first.points[-1]) == (0.4, (7.8, 0))
    assert get_last_belief("left", 1).paths[0].points[-1][1] > 1


def test_learning_reads_the_relations_that_the_tracker_does():
    model = load_model("pedestrian")
    items = feed_scenes(list(pedestrian.simulate_frames("s", 20, 3)))
    episode = read_episodes(derive_relations(items, model))[0]
    live, tracker = [], Tracker(model)
    for item in items:
        messages = tracker.observe(item)
        if isinstance(item, Action) and item.stream == episode.stream:
            live.append(sum([m for m in messages if m.kind == "belief"][-1].intentions.values()))
    program = compile_model(model)
    batch = encode_episodes(program, [episode])
    active = batch.run_filter(program.tables, active=True).active[batch.actions, 0]
    moves = [p for p, action in zip(active, episode.actions, strict=True) if action.action != "reach"]
    assert max(live) > 0.8
    assert moves == pytest.approx(live, abs=0.01)


def test_relation_changes_are_delayed_until_after_the_next_action():
    def build_near_assignment(t, p):
        return Assignment("s", t, {("near", ("a",)): p})

    left, right = Action("s", 2, "left"), Action("s", 4, "right")
    (episode,) = read_episodes(
        [
            build_near_assignment(0, 0.1),
            build_near_assignment(1, 0.5),
            left,
            build_near_assignment(2, 0.6),
            build_near_assignment(3, 1),
            right,
        ]
    )
    assert delay_relations(episode).events == [
        build_near_assignment(0, 0.1),
        left,
        build_near_assignment(2, 0.5),
        build_near_assignment(2, 0.6),
        right,
        build_near_assignment(4, 1),
    ]


DOOR_MODEL = "action straight, reach(place). landmark door: (3, 0). near(X) performs reach(X)."


def collect_updates(space, scenes):
    """Return the updates that `space` gives the tracker, which forgets each stream that ends."""
    updates = []

    def apply_update(update):
        updates.append(update)
        if isinstance(update, End):
            space.forget_stream(update.stream)
        return []

    for scene in scenes:
        with suppress(InputError):
            space.observe_scene(scene, apply_update)
    return updates


def restore_space(space, state):
    space.import_state(msgpack.decode(msgpack.encode(state), type=SpaceState))
    return space


def test_restoring_the_spatial_state_after_every_frame_changes_no_message():
    items = feed_scenes(list(pedestrian.simulate_frames("s", 8, 3)))
    unbroken, restored = trackers = [Tracker(load_model("pedestrian")) for _ in range(2)]
    for tracker in trackers:
        tracker.space.forecast_paths(ConstantVelocityForecaster(), 2)
    messages = []
    for item in items:
        messages += restored.observe(item)
        restore_space(restored.space, restored.space.export_state())
    assert messages == collect_messages(unbroken, items)
    assert any(message.kind == "belief" and message.paths for message in messages)


def test_an_edited_model_imports_the_spatial_state_and_performs_no_relation_that_already_held():
    scenes, space = (
        build_eastward_walk(70),
        Space(parse_model("action stop. landmark a: (3, 0). x2 :: stop <- in_front(a).")),
    )
    collect_updates(space, scenes[:28])
    edited = restore_space(Space(parse_model(DOOR_MODEL)), space.export_state())
    assert edited.has_person("s:1")
    updates = collect_updates(edited, scenes[28:])
    assert updates[0] == Assignment("s:1", 2.8, {("near", ("door",)): 1})
    assert not any(isinstance(update, Action) for update in updates)


def test_removing_a_stream_from_the_record_equals_forgetting_it():
    entities = Entity("alice", "person", 0, 0), Entity("bob", "person", 0, 9)
    space = Space(parse_model(DOOR_MODEL))
    space.forecast_paths(ConstantVelocityForecaster(), 1)
    collect_updates(space, [Scene("s", t, entities) for t in (0, 0.1, 3600)])
    state = space.export_state()
    for stream in ("s:alice", "s:bob"):
        assert stream[2:].encode() in msgpack.encode(state)
        remove_stream(state, stream)
        space.forget_stream(stream)
        assert stream[2:].encode() not in msgpack.encode(state)
        assert state == space.export_state()
    assert state == SpaceState()


@pytest.mark.parametrize("offset", [3600, -1, -3600])
def test_one_scene_with_a_wrong_time_changes_no_update(offset):
    scenes, model = build_eastward_walk(50), parse_model(DOOR_MODEL)
    with_error = [*scenes[:10], Scene("s", 1 + offset, scenes[10].entities), *scenes[10:]]
    assert collect_updates(Space(model), with_error) == collect_updates(Space(model), scenes)


@pytest.mark.parametrize("offset", [3600, -3600])
def test_scenes_follow_a_clock_step(offset):
    scenes = [Scene("s", x.t + (offset if x.t >= 1 else 0), x.entities) for x in build_eastward_walk(50)]
    updates = collect_updates(Space(parse_model(DOOR_MODEL)), scenes)
    assert [x.t - offset for x in updates if isinstance(x, Action)] == pytest.approx([1.8], abs=0.11)
