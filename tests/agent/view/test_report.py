import gzip
import json
import re
from base64 import b64decode

import pytest
from playwright.async_api import expect

from adapters.codec import encode_event
from agent.cli.options import ReadArguments
from agent.cli.report import report
from agent.cli.simulate import simulate_events
from agent.learn.corpus import read_episodes
from agent.learn.evaluation import evaluate
from agent.view import report as report_view
from rules.compiler.program import compile_model
from rules.errors import UserError
from rules.load import load_model
from rules.scenes import Entity, Scene
from tests.agent.soaking import MODEL, make_episode, write_lines
from tests.agent.view.canvas import MARKUP, count_colours, record_map_drawing
lazy from agent.learn.encoder.network import AttentionEncoder
lazy from agent.learn.encoder.storage import save_encoder


def write_report(directory, events, model=MODEL, **options):
    recording, output = directory / "k.jsonl", directory / "report.html"
    if events and isinstance(events[0], dict):
        write_lines(recording, events)
    else:
        recording.write_bytes(b"".join(encode_event(event) + b"\n" for event in events))
    report([str(recording)], model, output, **ReadArguments()._asdict() | options)
    return output


def read_report_data(output):
    return json.loads(gzip.decompress(b64decode(re.search('id="report">([^<]*)', output.read_text())[1])))


async def test_a_report_scrubs_explains_and_keeps_names_as_text(page, tmp_path):
    events = json.loads(json.dumps(make_episode(stream=MARKUP)).replace("rag#1", MARKUP))
    output, requests = write_report(tmp_path, events), []
    page.on("request", lambda request: request.url.startswith("data:") or requests.append(request.url))
    await page.goto(output.as_uri())
    await expect(page.locator("#name")).to_have_text(MARKUP)

    await page.locator("#scrub").fill("2")
    await expect(page.locator("#plans .next")).to_have_text("▸ toggle_on(sink)")
    await expect(page.locator("#plans .behind")).to_have_count(3)
    await page.locator("[data-trigger]", has_text="assist turn_on(sink)").click()
    await expect(page.locator("#triggers .reason")).to_contain_text(
        "assist turn_on(sink) when want_to_soak(X)"
    )
    await expect(page.locator("#triggers .reason")).to_contain_text(f"pick_up('{MARKUP}',table)")

    await page.click("#forward")
    await expect(page.locator("#fluents")).to_contain_text("running(sink)")
    await expect(page.locator("#assists")).to_contain_text("“not running(sink)” does not hold")

    await page.locator("#scrub").fill("0")
    await page.click("[data-intention]")
    await expect(page.locator("#intentions .reason")).to_contain_text("below its threshold of 0.8")
    await page.click("#play")
    await expect(page.locator("[data-trigger]").first).to_be_visible()
    assert (await page.locator("img").count(), requests) == (0, [output.as_uri()])


async def test_a_drive_with_labels_has_its_plots_on_a_tablet_in_light_and_dark(page, tmp_path):
    events = list(simulate_events("driving", 1, 90, seed=0))
    output = write_report(tmp_path, events, "driving")
    scores, [timeline] = read_report_data(output)["scores"], read_report_data(output)["timelines"]
    metrics = evaluate(load_model("driving"), read_episodes(events), baselines=False).methods["model"].figures
    assert scores["metrics"].items() <= metrics.items()
    counts = scores["confusion"]["counts"]
    accuracy = sum(row[n] for n, row in enumerate(counts)) / sum(map(sum, counts))
    assert 100 * (1 - accuracy) == pytest.approx(metrics["intention_error_pct"], abs=1e-3)
    assert sum(scores["leads"]["counts"]) == round(metrics["trigger_recall"] * len(timeline["labels"]))
    assert timeline["speeds"]

    await page.set_viewport_size({"width": 768, "height": 1024})
    await page.goto(output.as_uri())
    await expect(page.locator("#name")).to_have_text("car-1")
    for canvas in ("#timeline", "#calibration canvas", "#confusion canvas", "#leads canvas"):
        assert await count_colours(page, canvas) > 10
    assert await page.locator("main").evaluate(
        "it => it.scrollWidth <= it.clientWidth && it.clientWidth <= 768"
    )
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 25)")
    await page.click("#theme")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(243, 244, 247)")


async def test_a_scene_shows_tracks_and_predicted_paths(page, tmp_path):
    output = write_report(tmp_path, list(simulate_events("pedestrian", 1, 5, seed=0)), "pedestrian")
    scene = (
        read_report_data(output)["timelines"][0]["samples"][-1]["scene"]
        or read_report_data(output)["timelines"][0]["samples"][9]["scene"]
    )
    here, (_, likeliest) = scene["tracks"][0][2][-1], scene["paths"][0]
    assert likeliest[0] == pytest.approx(here, abs=1.0)
    await page.goto(output.as_uri())
    await expect(page.locator("#scene")).to_be_visible()
    assert await count_colours(page, "#scene canvas") > 10


async def test_the_map_shows_the_models_landmarks_and_zones_at_their_positions(page, tmp_path):
    (rules := tmp_path / "m.rules").write_text(
        "action stop. landmark 'door#1': (5, 2). zone porch: (-1, 0), (1, 0), (1, 2), (-1, 2)."
    )
    standing = [Scene("hall", n / 2, (Entity("ann", "person", 2, 2),)) for n in range(8)]
    await record_map_drawing(page)
    await page.goto(write_report(tmp_path, standing, str(rules)).as_uri())
    await expect(page.locator("#scene")).to_be_visible()
    drawn = await page.evaluate("drawn")
    door, porch = drawn["texts"]["door#1"], drawn["texts"]["porch"]
    (left, bottom), _, (right, top), *_ = drawn["areas"][-1]
    metre = (right - left) / 2
    assert (bottom - top, door[0] - porch[0]) == pytest.approx((2 * metre, 5 * metre))
    assert porch == pytest.approx([left + metre, top + metre])
    assert drawn["texts"]["ann"] == pytest.approx([right + metre + 8, top - 8])


async def test_an_encoder_adds_attention_maps(page, tmp_path):
    rules = tmp_path / "m.rules"
    rules.write_text("action a, b. mental m. 0.2 :: m. 2 :: b <- m decay 1s.")
    model = load_model(str(rules))
    save_encoder(AttentionEncoder(compile_model(model)), model, rules)
    output = write_report(tmp_path, [{"t": 1.5 * n, "action": "ab"[n % 2]} for n in range(12)], str(rules))
    await page.goto(output.as_uri())
    await expect(page.locator("#attention")).to_be_visible()
    assert await count_colours(page, "#attention canvas") > 10
    assert {
        name
        for _, attended in read_report_data(output)["timelines"][0]["attention"]
        for _, name, _ in attended
    } == {
        "a",
        "b",
    }


def test_a_long_recording_is_truncated_with_a_notice(tmp_path, monkeypatch, capsys):
    for limit, value in {"MAX_TIMELINES": 2, "MAX_POINTS": 400, "MAX_SAMPLES": 20}.items():
        monkeypatch.setattr(report_view, limit, value)
    events = [e for name in "abc" for n in range(40) for e in make_episode(start=5.0 * n, stream=name)]
    data = read_report_data(write_report(tmp_path, events))
    assert [
        (timeline["name"], timeline["is_truncated"], len(timeline["samples"]) <= 20)
        for timeline in data["timelines"]
    ] == [
        ("a", True, True),
        ("b", True, True),
    ]
    assert "--only" in data["notes"][0]
    assert "--from" in capsys.readouterr().err

    [timeline] = read_report_data(write_report(tmp_path, events, only=["c"], start=150.0, end=159.0))[
        "timelines"
    ]
    assert (timeline["name"], timeline["is_truncated"], [t for t, *_ in timeline["actions"]]) == (
        "c",
        False,
        list(range(150, 160)),
    )


def test_episodes_with_separate_clocks_get_separate_timelines(tmp_path):
    label = {"t": 0, "until": 4, "intention": "want_to_soak"}
    events = [label, *make_episode(3), {"t": 3, "end": True}, label, *make_episode()]
    first, second = read_report_data(write_report(tmp_path, events))["timelines"]
    assert [(len(timeline["actions"]), len(timeline["labels"])) for timeline in (first, second)] == [
        (3, 1),
        (5, 1),
    ]
    assert [timeline["triggers"][0]["end"]["reason"] for timeline in (first, second)] == [
        "ended",
        "completed",
    ]


def test_nothing_to_show_is_an_error(tmp_path):
    with pytest.raises(UserError, match="no action to show; check --only"):
        write_report(tmp_path, make_episode(), only=["nobody"])
