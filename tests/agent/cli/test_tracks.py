"""The commands on recordings of tracks."""

import json
from random import Random

import numpy as np
import pytest

from adapters.codec import encode_event
from adapters.simulators import pedestrian
from rules.scenes import Entity, Scene, get_person_stream
from tests.agent.courts import COURT, build_play_scenes


def write_scenes(path, scenes):
    path.write_bytes(b"\n".join(map(encode_event, scenes)))
    return path


def replay_payloads(intentd, *args):
    return [json.loads(line)["payload"] for line in intentd("replay", *args).stdout.splitlines()]


def generate_turns_towards_ball():
    """Each person walks east, and after three seconds turns to the side on which a ball lies."""
    random = Random(0)
    for person in range(120):
        side = random.choice((-1, 1))
        for n in range(13):
            walker = Entity(str(person), "person", 0.5 * min(n, 8), 0.5 * side * max(n - 8, 0))
            yield Scene(f"s{person}", 0.4 * n, (walker, Entity("b", "ball", 4, 30 * side)))


def test_fit_finds_a_spatial_rule_and_eval_shows_its_benefit(intentd, tmp_path):
    tracks, model = write_scenes(tmp_path / "t.jsonl", generate_turns_towards_ball()), tmp_path / "m.rules"
    assert intentd("fit", tracks, "-o", model).returncode == 0
    assert "(ball)" in model.read_text()
    methods = json.loads(intentd("eval", tracks, "-m", model, "--train", tracks, "--json").stdout)["methods"]
    assert methods["model"]["figures"]["next_macro_f1"] > 0.95 > methods["ngram"]["figures"]["next_macro_f1"]


def test_replay_gives_paths_and_eval_scores_them(intentd, tmp_path):
    tracks = write_scenes(tmp_path / "lobby.jsonl", pedestrian.simulate_frames("lobby", 25, 0))
    lines = map(json.loads, intentd("replay", tracks, "-m", "pedestrian", "--paths", 3).stdout.splitlines())
    assert {len(line["payload"].get("paths", ())) for line in lines} == {0, 3}
    paths = json.loads(intentd("eval", tracks, "-m", "pedestrian", "--json").stdout)["paths"]
    assert 0 < paths["fan"]["ade"] < min(paths["fan"]["likeliest_ade"], paths["velocity"]["ade"])


def test_eval_scores_the_same_paths_that_replay_publishes(intentd, tmp_path, monkeypatch):
    monkeypatch.setattr(pedestrian, "_MISS_PROBABILITY", 0)
    scenes = [x for x in pedestrian.simulate_frames("lobby", 40, 1) if round(10 * x.t) % 4 == 0]
    positions = {
        (get_person_stream("lobby", entity.id), round(x.t / 0.4)): complex(entity.x, entity.y)
        for x in scenes
        for entity in x.entities
    }
    tracks, errors = write_scenes(tmp_path / "lobby.jsonl", scenes), []
    (model := tmp_path / "m.rules").write_text("action left, straight. x50 :: left <- on_left(robot).")
    for belief in replay_payloads(intentd, tracks, "-m", model, "--paths", 1):
        track = [positions.get((belief["stream"], round(belief["t"] / 0.4) + k)) for k in range(-2, 13)]
        if "paths" in belief and None not in track:
            errors.append(abs(np.array(belief["paths"][0]["points"]) @ [1, 1j] - track[3:]).mean())
    paths = json.loads(intentd("eval", tracks, "-m", model, "--json").stdout)["paths"]
    assert paths["fan"]["likeliest_ade"] == pytest.approx(np.mean(errors), abs=0.002)
    assert paths["tracks only"]["likeliest_ade"] != pytest.approx(np.mean(errors), abs=0.002)


def test_a_directory_of_text_tracks_is_read_without_its_notes(intentd, tmp_path):
    for day in "ab":
        (tmp_path / f"{day}.txt").write_text("".join(f"{10 * n} 1 {n / 2} 0\n" for n in range(30)))
    (tmp_path / "notes.txt").write_text("Two walks.\n")
    result = intentd("convert", tmp_path)
    assert {json.loads(line)["stream"] for line in result.stdout.splitlines()} == {"a:1", "b:1"}
    assert "notes.txt: left out" in result.stderr
    assert intentd("fit", tmp_path, "-o", tmp_path / "m.rules").returncode == 0


@pytest.mark.parametrize("form", ["frames", "table", "capture"])
def test_a_basket_of_the_model_shows_shots(intentd, tmp_path, form):
    rows = [
        f"{x.t},{entity.id},{entity.kind},{entity.x},{entity.y}"
        for x in build_play_scenes()
        for entity in x.entities
    ]
    lines = {
        "frames": [encode_event(x).decode() for x in build_play_scenes()],
        "table": ["t,id,kind,x_m,y_m", *rows],
        "capture": [
            f"{1.8e9 + x.t:.9f} intentd/tracks/court {encode_event(x).hex()}" for x in build_play_scenes()
        ],
    }
    (tmp_path / "court.txt").write_text("\n".join(lines[form]))
    (tmp_path / "m.rules").write_text(COURT)
    beliefs = replay_payloads(intentd, tmp_path / "court.txt", "-m", tmp_path / "m.rules")
    assert [x["stream"] for x in beliefs if x.get("fluents") == {"scored": 1}] == ["court:bob"]


def test_the_basketball_pack_follows_the_ball_from_a_pass_to_the_shot(intentd, tmp_path):
    tracks = write_scenes(tmp_path / "court.jsonl", build_play_scenes(Entity("rim", "basket", 8, 6)))
    assists = [x for x in replay_payloads(intentd, tracks, "-m", "basketball") if "assist" in x]
    assert [(x["stream"], x["state"]) for x in assists] == [("court:b", "start"), ("court:b", "done")]


def test_a_model_of_players_gets_their_shots_under_its_own_name(intentd, tmp_path):
    (tmp_path / "m.rules").write_text(COURT.replace("shoot", "shot") + "action stop. 0.1 :: shot.")
    beliefs = replay_payloads(
        intentd, write_scenes(tmp_path / "court.jsonl", build_play_scenes()), "-m", tmp_path / "m.rules"
    )
    assert [x["stream"] for x in beliefs if x.get("fluents") == {"scored": 1}] == ["court:bob"]


def test_paths_cannot_be_fitted_without_tracks(intentd, tmp_path):
    result = intentd("fit", "-", "--paths", "-o", tmp_path / "m.rules", input='{"t": 0, "action": "wave"}')
    assert (result.returncode, "needs recordings of tracks" in result.stderr) == (2, True)


def test_the_demo_names_a_destination(intentd):
    demo = intentd.start("demo", "pedestrian", "--seconds", 60)
    assert any("started head_for(" in line for line in demo.stdout)


def test_ask_reads_relations_as_replay_publishes_them(intentd, tmp_path):
    (tracks := tmp_path / "day.csv").write_text(
        "t,id,x_m,y_m\n" + "".join(f"{n / 4},{id},8,{2 + n / 4 - id}\n" for n in range(40) for id in (1, 2))
    )
    published = {
        x["t"]: x["fluents"]["near(door#north)"]
        for x in replay_payloads(intentd, tracks, "-m", "pedestrian")
        if x["stream"] == "day:1" and "near(door#north)" in x.get("fluents", {})
    }
    assert len(published) > 4
    queries = [f"near(door)@{t}" for t in published]
    output = intentd("ask", tracks, "-m", "pedestrian", "--stream", "day:1", "near(door)@1", *queries).stdout
    answers = list(map(json.loads, output.splitlines()))
    assert [x["p"] for x in answers] == [0, *published.values()]
    assert answers[2]["matches"][0]["because"] == [{"t": list(published)[1], "event": "frame"}]


@pytest.mark.parametrize(
    ("query", "remedy"),
    [("near(table)", "only for door, robot; add table"), ("behind(O)", "add `spatial behind.`")],
)
def test_ask_refuses_a_relation_that_the_model_does_not_compute(intentd, tmp_path, query, remedy):
    result = intentd(
        "ask", write_scenes(tmp_path / "t.jsonl", build_play_scenes()), "-m", "pedestrian", query
    )
    assert (result.returncode, remedy in result.stderr) == (2, True)
