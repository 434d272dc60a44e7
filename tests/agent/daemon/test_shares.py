"""Several daemons on one broker, each with its own partition of the streams."""

import asyncio
from fnmatch import fnmatchcase
from itertools import combinations, product
from pathlib import Path

import msgspec
import pytest
from rich.console import Console

from agent.cli.dashboard import Dashboard
from agent.client import Belief, Status, Subscriber
from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.journal.database import JournalDatabase
from agent.daemon.mqtt.redelivery import DEDUPLICATION_WINDOW, RedeliveryDetector
from agent.daemon.ops.admin_socket import send_request
from agent.daemon.settings import load_settings
from agent.protocol.shares import Share
from rules.errors import UserError
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.live import TIMEOUT, open_tap, read_until, start_daemon, stop_daemon
from tests.agent.soaking import (
    MODEL,
    STEPS_UNTIL_ASSIST,
    filter_triggers,
    make_episode,
    parse_lines,
    write_lines,
)
from tests.agent.test_client import collect_until


@pytest.fixture
def start_partition(intentd, stopped_mosquitto, tmp_path):
    def start_partition(name, streams, directory=None, model=MODEL):
        settings = {"INTENTD_CLIENT_ID": name, "INTENTD_STREAMS": streams, "INTENTD_GRACE": "600"}
        state = tmp_path / (directory or name)
        return start_daemon(intentd, stopped_mosquitto, "--state-dir", state, model=model, env=settings)

    return start_partition


async def wait_for_statuses(tap, expected, *names):
    for topic in (f"intentd/status/{name}" for name in names):
        while tap.get_payloads(topic)[-1:] != [expected]:
            await tap.wait_for_message(topic)


async def wait_until_processed(tap, stream):
    """Wait until the stream's daemon has processed every input so far."""
    await tap.send(f"intentd/events/{stream}", make_episode())
    await tap.wait_for_message(f"intentd/intention/{stream}", state="completed")


async def wait_for_error(daemon):
    _, log = await asyncio.to_thread(daemon.communicate, timeout=TIMEOUT)
    assert (daemon.returncode, "Traceback" in log) == (2, False), log
    return log.splitlines()[-1]


async def test_two_daemons_publish_the_same_as_one_despite_a_kill(
    mosquitto, intentd, start_partition, tmp_path
):
    streams = [f"{area}-{n}" for area in ("hall", "yard") for n in range(40)]
    start_partition("north", "hall-*")
    south = start_partition("south", "yard-*")
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north", "south")
        for step, event in enumerate(make_episode()):
            if step == STEPS_UNTIL_ASSIST:
                await wait_until_processed(tap, "yard-first")
                south.kill()
                await wait_for_statuses(tap, b"offline", "south")
            for stream in streams:  # more of them wait than the broker has in flight
                await tap.send(f"intentd/events/{stream}", event)
        start_partition("south", "yard-*")
        await wait_for_statuses(tap, b"online", "south")
        await wait_until_processed(tap, "yard-last")
        await wait_until_processed(tap, "hall-last")
    events = [event | {"stream": stream} for stream in streams for event in make_episode()]
    replayed = parse_lines(
        intentd("replay", write_lines(tmp_path / "all.jsonl", events), "--model", MODEL).stdout
    )
    for stream in streams:
        published, expected = (
            [it for it in lines if it[0].endswith(f"/{stream}")] for lines in (tap.received, replayed)
        )
        beliefs = [(topic, belief) for topic, belief in expected if "/belief/" in topic]
        assert [it for it in published if "/belief/" in it[0]] == beliefs[: len(make_episode())]
        deduplicated = (
            list({str(it): it for it in filter_triggers(published)}.values())
            if "yard" in stream
            else filter_triggers(published)
        )
        assert deduplicated == filter_triggers(expected) != []
    assert tap.get_payloads("intentd/status/north") == [b"online"]
    assert tap.get_payloads("intentd/status") == tap.get_payloads("intentd/rejected") == []
    north, south = (send_request(tmp_path / name, {}, TIMEOUT) for name in ("north", "south"))
    assert (north["healthy"], north["streams"], south["healthy"], south["streams"]) == (True, 41, True, 42)


async def test_a_lost_journal_ends_only_the_daemons_own_triggers(mosquitto, start_partition):
    start_partition("north", "hall-*")
    south = start_partition("south", "yard-*")
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north", "south")
        for stream in "hall-1", "yard-1":
            await tap.send(f"intentd/events/{stream}", make_episode(STEPS_UNTIL_ASSIST))
            await tap.wait_for_message(f"intentd/open_assists/{stream}")
        await wait_until_processed(tap, "yard-2")
        south.kill()
        await wait_for_statuses(tap, b"offline", "south")
        start_partition("south", "yard-*", directory="empty")
        assert (await tap.wait_for_message("intentd/assist/yard-1"))["reason"] == "restart"
        await wait_until_processed(tap, "yard-3")
    assert [message["state"] for message in tap.get_payloads("intentd/assist/hall-1")] == ["start"]
    assert [message["state"] for message in tap.get_payloads("intentd/intention/hall-1")] == ["started"]


async def test_feedback_and_queries_get_one_answer_and_named_streams_are_filtered_by_the_broker(
    mosquitto, start_partition, tmp_path
):
    start_partition("north", "dock,gate")
    start_partition("south", "cell-*:*")
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north", "south")
        for stream in "dock", "cell-1:ana":
            await tap.send(f"intentd/events/{stream}", make_episode(STEPS_UNTIL_ASSIST))
            assist = await tap.wait_for_message(f"intentd/assist/{stream}")
            await tap.send(f"intentd/query/{stream}", {"query": "running(X)"})
            await tap.send(f"intentd/feedback/{stream}", {"id": assist["id"], "result": "done"})
            await tap.wait_for_message(f"intentd/assist/{stream}", state="done")
        await tap.send("intentd/events/roof", make_episode(1))
        await wait_until_processed(tap, "gate")
        await wait_until_processed(tap, "cell-2:bo")
    assert [len(tap.get_payloads(f"intentd/answer/{stream}")) for stream in ("dock", "cell-1:ana")] == [1, 1]
    [rejection] = tap.get_payloads("intentd/rejected")
    assert (rejection["topic"], "no daemon takes" in rejection["reason"]) == ("intentd/events/roof", True)
    assert send_request(tmp_path / "north", {}, TIMEOUT)["passed_over"] == 1  # the other's feedback


async def test_a_daemon_whose_streams_are_claimed_publishes_nothing_and_stops(
    mosquitto, intentd, start_partition
):
    north = start_partition("north", "hall-*")
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north")
        await tap.send("intentd/events/hall-1", make_episode(STEPS_UNTIL_ASSIST))
        await tap.wait_for_message("intentd/open_assists/hall-1")
        assert "'*-1' overlaps 'hall-*' of the daemon 'north'" in await wait_for_error(
            start_partition("south", "yard,*-1")
        )
        assert "set `streams` here too" in await wait_for_error(start_daemon(intentd, mosquitto))
        await wait_until_processed(tap, "hall-2")
        assert [message["state"] for message in tap.get_payloads("intentd/assist/hall-1")] == ["start"]
        assert (
            tap.get_payloads("intentd/share/south")
            == tap.get_payloads("intentd/status/south")
            == tap.get_payloads("intentd/status")
            == []
        )

        await stop_daemon(north)
        assert "clear the retained intentd/share/north" in await wait_for_error(start_partition("south", "*"))
        await tap.send("intentd/share/north", b"", retain=True)
        unpartitioned = start_daemon(intentd, mosquitto)
        await tap.wait_for_status(b"online")
        assert "without `streams` is online" in await wait_for_error(start_partition("south", "*"))
        await stop_daemon(unpartitioned)
        start_partition("south", "*")
        await wait_for_statuses(tap, b"online", "south")
    assert tap.get_payloads("intentd/status")[-1] == b""


async def test_of_two_that_claim_a_stream_at_once_only_one_serves(stopped_mosquitto, start_partition):
    daemons = [start_partition(name, "hall-*") for name in ("north", "south")]
    for daemon in daemons:
        await read_until(daemon.stderr, "cannot reach the broker")
    stopped_mosquitto.start()
    async with asyncio.timeout(TIMEOUT):
        while (codes := {daemon.poll() for daemon in daemons}) == {None}:
            await asyncio.sleep(0.02)
    assert codes == {None, 2}
    async with (
        Subscriber(stopped_mosquitto.url, kinds=[Status]) as outputs,
        open_tap(stopped_mosquitto) as tap,
    ):
        [status] = await collect_until(outputs, bool)
        await wait_until_processed(tap, "hall-1")
    assert status.online and len(tap.get_payloads("intentd/intention/hall-1")) == 2


async def test_a_stream_that_changes_owner_is_ended_once_and_not_processed_twice(mosquitto, start_partition):
    north, south = start_partition("north", "hall-*,gate-*"), start_partition("south", "yard-*")
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north", "south")
        await stop_daemon(south)
        await tap.send("intentd/events/gate-1", make_episode(STEPS_UNTIL_ASSIST))  # also queued for the south
        await wait_until_processed(tap, "hall-1")
        north.kill()
        await wait_for_statuses(tap, b"offline", "north")
        start_partition("north", "hall-*")
        assert (await tap.wait_for_message("intentd/assist/gate-1", state="cancel"))["reason"] == "forgotten"
        start_partition("south", "yard-*,gate-*")
        await wait_for_statuses(tap, b"online", "south")
        await wait_until_processed(tap, "yard-1")
        await wait_until_processed(tap, "gate-2")
    assert len(tap.get_payloads("intentd/belief/gate-1")) == STEPS_UNTIL_ASSIST
    assert len({message["id"] for message in tap.get_payloads("intentd/intention/gate-1") if message}) == 1


async def test_streams_that_a_model_joins_must_name_their_scene(mosquitto, start_partition, tmp_path):
    model = tmp_path / "shared.rules"
    model.write_text(Path(MODEL).read_text() + "shared running.")
    start_partition("north", "*", model=model)
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north")
        await tap.send("intentd/events/ana", make_episode(1))
        assert "SCENE:PERSON" in (await tap.wait_for_message("intentd/rejected"))["reason"]
        await wait_until_processed(tap, "cell:ana")


async def test_without_permission_to_claim_it_stays_offline_and_reports_why(
    stopped_mosquitto, start_partition, tmp_path
):
    (tmp_path / "acl").write_text("topic readwrite intentd/events/#\ntopic readwrite intentd/status/#\n")
    stopped_mosquitto.start(f"acl_file {tmp_path / 'acl'}")
    await read_until(start_partition("north", "hall-*").stderr, "access list")
    health = send_request(tmp_path / "north", {}, TIMEOUT)
    assert not health["online"] and "intentd/share/north" in health["trouble"]


async def test_a_robot_receives_the_status_of_its_own_streams_daemon(mosquitto, intentd, start_partition):
    north, south = start_partition("north", "hall-*"), start_partition("south", "yard-*")
    share = Share("south", ("yard-*",))
    async with open_tap(mosquitto) as tap:
        await wait_for_statuses(tap, b"online", "north", "south")
        watch = intentd.start("watch", "--json", "--broker", mosquitto.url)
        async with Subscriber(mosquitto.url, "yard-1", [Status]) as outputs:
            await read_until(watch.stdout, '{"topic":"intentd/status/north","payload":"online"}')
            for daemon in north, south:
                await stop_daemon(daemon)
            received = await collect_until(outputs, lambda status: not status.online)
    assert received == [Status(True, share), Status(False, share)]


def test_the_board_drops_only_the_streams_of_the_daemon_that_is_offline():
    bench, board, console = SimulatedDaemon(), Dashboard("intentd"), Console(width=100, height=20)
    board.handle_output(Status(True, Share("north", ("hall-*",))))
    for stream in "hall-1", "yard-1":
        [(_, belief)] = bench.send_message(f"intentd/events/{stream}", make_episode(1))
        board.handle_output(msgspec.convert(belief, Belief))
    board.handle_output(Status(False, Share("south", ("yard-*",))))
    with console.capture() as shown:
        console.print(board)
    assert "north online, south offline" in shown.get()
    assert ("hall-1" in shown.get(), "yard-1" in shown.get()) == (True, False)


def test_patterns_overlap_exactly_when_some_name_matches_both():
    parts = "a", "b", "*", "?", "[b-c]", "[!a-b]"
    patterns = ["".join(it) for size in (1, 2) for it in product(parts, repeat=size)] + ["a*b", "*a*", "b*c"]
    names = ["".join(it) for size in range(1, 5) for it in product("abcd", repeat=size)]
    matches = {pattern: {name for name in names if fnmatchcase(name, pattern)} for pattern in patterns}
    for one, other in combinations(patterns, 2):
        overlap = Share("x", (one,)).find_overlap(Share("y", (f"{other}:*",)))
        assert bool(overlap) == bool(matches[one] & matches[other]), (one, other)


@pytest.mark.parametrize("pattern", ["hall/+", "#", "cell:a*", "hall-[0-4", ":*", "x" * 200])
def test_a_pattern_that_is_no_name_or_splits_a_scene_is_refused(pattern):
    with pytest.raises(UserError, match=r"INTENTD_STREAMS: streams: .* is not a name"):
        load_settings(None, {"INTENTD_CLIENT_ID": "north", "INTENTD_STREAMS": pattern})


@pytest.mark.parametrize("client_id", ["", "a/b"])
def test_a_share_needs_a_client_id_that_can_name_a_topic(client_id):
    with pytest.raises(UserError, match="its own `client_id`"):
        load_settings(None, {"INTENTD_CLIENT_ID": client_id, "INTENTD_STREAMS": "dock"})


def test_a_packet_id_that_wrapped_around_on_foreign_messages_is_no_redelivery():
    database = JournalDatabase(None)
    detector = RedeliveryDetector(database)
    key = detector.assign_key(1, False, "topic", b"same")
    database.append_entry(
        JournalEntry(EntryKind.MESSAGE, "k", 0, 0, arrival=detector.arrival, deduplication_key=key)
    )
    for _ in range(2 * DEDUPLICATION_WINDOW):
        detector.count_unjournaled_packet()
    database.commit()
    restarted = RedeliveryDetector(database)
    restarted.handle_connect(resumed=True)
    assert restarted.assign_key(1, True, "topic", b"same") == key


async def test_a_partition_and_its_shadow_take_the_control_of_a_person_in_their_scene(mosquitto, intentd):
    env = {"INTENTD_CLIENT_ID": "north", "INTENTD_STREAMS": "cell"}
    async with open_tap(mosquitto) as tap:
        for prefix, extra in ("intentd", {}), ("shadow", {"INTENTD_OUTPUT_PREFIX": "shadow"}):
            start_daemon(intentd, mosquitto, env=env | extra)
            assert await tap.wait_for_message(f"{prefix}/status/north") == b"online"
        await tap.send(
            "intentd/control/cell:ann", {"intention": "want_to_soak", "args": ["rag"], "holds": True}
        )
        for prefix in "intentd", "shadow":
            if not tap.get_payloads(topic := f"{prefix}/assist/cell:ann"):
                await tap.wait_for_message(topic)
            assert [assist["state"] for assist in tap.get_payloads(topic)] == ["start"]
    assert tap.get_payloads("intentd/status/north") == [b"online"]
