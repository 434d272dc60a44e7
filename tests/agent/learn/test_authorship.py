import random
import re
from functools import cache

import pytest

from adapters.codec import encode_event
from agent.learn.authorship import MAX_WEIGHTED_RULES, split_by_author
from agent.learn.corpus import read_episodes
from agent.learn.fit import fit
from rules.comments import attach_comments
from rules.events import Action, Label
from rules.load import parse_model
from rules.syntax import nodes as s
from rules.syntax.printer import format_rule_file, format_statement

ADDED = ["x0.001 :: goal0 <- last step1.", "noise drop 0, confuse 0.125, false 0.", "exclusive goal0, goal1."]


def generate_events(stream_count=12):
    """Enough distinct transitions for a model that a refit learns afresh."""
    rng = random.Random(0)
    for stream in (f"s{index}" for index in range(stream_count)):
        for position, goal in enumerate(rng.sample(range(12), 12)):
            start = 100.0 * position
            steps = random.Random(goal).sample(range(30), 10)
            yield from (
                Action(stream, start + index + rng.random(), f"step{x}") for index, x in enumerate(steps)
            )
            yield Label(stream, start, start + 11, f"goal{goal}")


def refit_model(text, stream_count=12):
    warnings, given = [], attach_comments(parse_model(text)) if text else None
    model = fit(read_episodes(generate_events(stream_count)), given, warn=warnings.append)
    return format_rule_file(model.statements), warnings


@cache
def fit_large_model():
    text, warnings = refit_model("")
    assert len(parse_model(text).get_statements(s.Rule)) > MAX_WEIGHTED_RULES and not warnings
    return text


def strip_checksums(text):
    """Return the file as release 0.2.0 wrote it."""
    return re.sub(r"( +#)? \[fit \w+\]", "", text)


def list_edits(text):
    authored = split_by_author(attach_comments(parse_model(text))).authored
    return [
        format_statement(x)
        for x in authored
        if x != s.Setting("format", 1) and getattr(x, "sort", "") != "action"
    ]


@pytest.mark.parametrize("convert", [str, strip_checksums])
def test_exactly_the_added_statements_count_as_authored(convert):
    text = convert(fit_large_model())
    assert list_edits(text) == []
    assert list_edits(text + "\n".join(ADDED)) == ADDED


def test_the_checksum_of_a_statement_is_stable_across_releases():
    assert list_edits("action a, b.\nx2 :: a <- last b.  # 1 of 2 [fit e66e]\nx3 :: b <- last a.") == [
        "x3 :: b <- last a."
    ]


def test_added_and_changed_statements_survive_two_refits_with_their_comments():
    text = fit_large_model()
    changed, commented = re.findall(
        r"^x[\d.]+ (:: step\d+ <- during goal\d after step\d+\.).*$", text, re.MULTILINE
    )[:2]
    text = re.sub(rf"x[\d.]+ {re.escape(changed)}", f"x1.2345 {changed}", text)
    text = re.sub(rf"({re.escape(commented)}.*)", r"\1 suspicious", text)
    text = re.sub(r"intention goal3 lasts \w+", "intention goal3 lasts 7min", text)
    text += f"# Never after step1\n{ADDED[0]}  # by hand\nnoise drop 0.1.\n"
    for _ in range(2):
        text, warnings = refit_model(text, 11)
        assert not warnings
        assert set(list_edits(text)) == {
            ADDED[0],
            f"x1.2345 {changed}",
            "intention goal3 lasts 7min.",
            "noise drop 0.1, confuse 0, false 0.",
        }
        assert [text.count(x) for x in (changed, "# Never after step1", "# by hand", "suspicious")] == [1] * 4


def test_statements_that_cannot_be_kept_are_named():
    text, warnings = refit_model(
        "action step0(tool). kind tool: saw. grid 1ms. intention goal0 lasts 1h. focus 1. trust 0.25.", 2
    )
    assert warnings == [
        f"not kept as written: {x}." for x in ("action step0(tool)", "kind tool: saw", "grid 1ms")
    ]
    assert "intention goal0 lasts 1h." in text and "trust 0.25." in text


def test_a_file_without_its_comments_is_relearned_instead_of_doubled():
    text, warnings = refit_model(re.sub("#.*", "", fit_large_model()))
    assert list_edits(text) == ["hypotheses 16."]  # Without its note, it counts as authored.
    assert re.fullmatch(r"not kept as written: [\d,]+ more statements", warnings[-1])


def test_a_counted_rule_that_the_search_removes_is_named():
    rng, warnings = random.Random(0), []
    events = [Action("s", rng.uniform(0, 500), rng.choice("ab")) for _ in range(500)]
    fit(read_episodes(events), parse_model("action a, b. b <- a."), warn=warnings.append)
    assert warnings == ["not kept as written: b <- a."]


def test_a_refit_in_place_saves_a_file_whose_edits_it_cannot_all_identify(intentd, tmp_path):
    (log := tmp_path / "log.jsonl").write_bytes(b"\n".join(map(encode_event, generate_events())))
    (path := tmp_path / "home.rules").write_text(previous := strip_checksums(fit_large_model()) + ADDED[0])
    path.chmod(0o640)
    (older := tmp_path / "home.rules.1.bak").write_text("action older.")
    result = intentd("fit", log, "--rules", path, "-o", path, "--timezone", "UTC")
    backup = tmp_path / "home.rules.2.bak"
    assert result.returncode == 0 and "no checksums" in result.stderr and str(backup) in result.stderr
    assert (backup.read_text(), backup.stat().st_mode & 0o777) == (previous, 0o640)
    assert older.read_text() == "action older."
    assert list_edits(path.read_text()) == ["timezone 'UTC'.", ADDED[0]]
