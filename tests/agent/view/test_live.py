import re
import subprocess
import sys

import aiohttp
import pytest
from playwright.async_api import expect

from agent.daemon.core.entries import EntryKind, JournalEntry
from agent.daemon.settings import Settings
from agent.view import live
from agent.view.live import LiveMonitor
from agent.view.server import serve_page
from rules.errors import UserError
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.live import open_tap, read_until, start_daemon, stop_daemon
from tests.agent.soaking import STEPS, make_episode
from tests.agent.view.canvas import MARKUP, count_colours


async def test_manually_sent_actions_become_an_assist_on_the_page_and_the_broker(page, intentd, mosquitto):
    async with open_tap(mosquitto) as tap:
        daemon = start_daemon(intentd, mosquitto, "--ui-port", 0, "--ui-send")
        url = re.search(r"http://[\d.:]+/", await read_until(daemon.stderr, "serving the page"))[0]
        await tap.wait_for_status(b"online")
        await page.goto(url)
        await expect(page.locator("#notes")).to_have_text("Waiting for the first event.")
        for action, args in STEPS[:3]:
            await page.fill("[name=actionName]", action)
            await page.fill("[name=args]", ", ".join(args))
            await page.click("#send button")
            await expect(page.locator("#latest")).to_contain_text(action)
        await tap.wait_for_message("intentd/assist/by-hand", assist="turn_on(sink)", state="start")
        await expect(page.locator("#assists .open")).to_have_text("Under way.")
        assert not any("grid" in belief for belief in tap.get_payloads("intentd/belief/by-hand"))

        await page.fill("[name=stream]", "a/b")
        await page.click("#send button")
        await expect(page.locator("#send output")).to_contain_text("Not sent")
        await stop_daemon(daemon)
        await expect(page.locator("#status")).to_contain_text("does not answer")


async def test_the_page_follows_one_of_a_hundred_streams(page):
    daemon = SimulatedDaemon()
    async with serve_page(daemon.processor, Settings(), 0, can_send=False) as url:
        for stream in (MARKUP, *(f"room-{n}" for n in range(99))):
            daemon.send_message(f"intentd/events/{stream}", make_episode(1))
        await page.goto(url)
        await expect(page.locator(".stream")).to_have_count(100)
        await expect(page.locator("#name")).to_have_text(MARKUP)
        await expect(page.locator("#send")).to_be_hidden()
        assert await page.locator("img").count() == 0

        await page.fill("#filter", "room-42")
        await page.click(".stream")
        await expect(page.locator("#name")).to_have_text("room-42")
        daemon.send_message("intentd/events/room-42", make_episode(3)[1:])
        await page.locator("[data-trigger]", has_text="want_to_soak(rag#1)").click()
        await expect(page.locator("#triggers .reason")).to_contain_text("plan want_to_soak(X)")
        assert await count_colours(page, "#timeline") > 10

        await page.click("#back")
        await expect(page.locator("#latest")).not_to_contain_text("put(")
        await page.click("#play")
        await expect(page.locator("#latest")).to_contain_text("put(")
        daemon.apply_entry(JournalEntry(EntryKind.FORGET, "room-42", *daemon.now))
        await expect(page.locator("#stream")).to_be_hidden()


async def test_only_the_page_itself_is_answered():
    async with (
        serve_page(SimulatedDaemon().processor, Settings(), 0, can_send=False) as url,
        aiohttp.ClientSession() as http,
    ):

        async def send_request(path, method="GET", **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            async with http.request(method, url + path, headers=headers) as response:
                assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
                return await response.text() if response.status == 403 else response.status

        assert (
            await send_request("api/streams")
            == await send_request("api/streams", Host="localhost:9000")
            == 200
        )
        assert await send_request("", Sec_Fetch_Site="cross-site") == 200  # a link to it
        assert await send_request("secret.js") == await send_request("api/stream?name=nobody") == 404
        for refused in (
            await send_request("api/streams", Host="other.example"),
            await send_request("", Host="localhost.other.example:80"),
            await send_request("api/streams", Origin="http://other.example"),
            await send_request("api/streams", Sec_Fetch_Site="same-site"),
            await send_request("api/action", "POST"),
            await send_request("api/action", "POST", Origin="null"),
        ):
            assert "only this page" in refused
        assert "sending is off" in await send_request("api/action", "POST", Origin=url.rstrip("/"))


async def test_a_port_in_use_is_reported():
    processor = SimulatedDaemon().processor
    async with serve_page(processor, Settings(), 0, can_send=False) as url:
        with pytest.raises(UserError, match="--ui-port"):
            async with serve_page(processor, Settings(), int(url.split(":")[2][:-1]), can_send=False):
                pass


def test_inspection_changes_nothing_that_is_published():
    plain, watched = SimulatedDaemon(), SimulatedDaemon()
    monitor = watched.processor.observer = LiveMonitor(watched.processor)
    for event in [event for n in range(30) for event in make_episode(start=9.0 * n)]:
        for daemon in (plain, watched):
            daemon.send_message("intentd/events/k", event)
            daemon.advance_time(1.0)
        assert monitor.build_document("k")["samples"]
    assert plain.published == watched.published


def test_timelines_are_bounded_and_restart_after_a_clock_reset(monkeypatch):
    monkeypatch.setattr(live, "MAX_TIMELINES", 3)
    monkeypatch.setattr(live, "TIMELINE_CAPACITY", 8)
    daemon = SimulatedDaemon()
    daemon.send_message("intentd/events/k", make_episode(3))
    monitor = daemon.processor.observer = LiveMonitor(daemon.processor)
    assert [trigger["kind"] for trigger in monitor.build_document("k")["triggers"]] == ["intention", "assist"]
    for n in range(1, 6):
        daemon.send_message(f"intentd/events/other-{n}", make_episode(1))
        daemon.send_message("intentd/events/k", make_episode(start=10.0 * n))
    assert [stream["name"] for stream in monitor.list_streams()["streams"]] == ["k", "other-4", "other-5"]
    assert len(monitor.build_document("k")["actions"]) == 8
    daemon.send_message("intentd/events/k", [{"t": 60, "end": True}, *make_episode(2)])
    assert (len(monitor.build_document("k")["actions"]), monitor.build_document("k")["end"]) == (2, 1)


def test_the_daemon_loads_no_web_server_without_the_page():
    check = "import sys, agent.cli.main, agent.daemon.process; assert 'aiohttp' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
