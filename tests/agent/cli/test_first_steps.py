import os
import pty
import signal

from rich.console import Console

from adapters.recordings import FORMATS
from agent.cli.dashboard import Dashboard
from agent.client import Belief, Status
from agent.mind.messages import Backtracking, Next
from tests.agent.live import TIMEOUT, open_tap, read_until, start_daemon
from tests.agent.soaking import STEPS_UNTIL_ASSIST, make_episode


def test_init_overwrites_nothing(intentd, tmp_path):
    (tmp_path / "intentd.toml").write_text("mine")
    result = intentd("init", "docs/examples/log.csv", "-o", tmp_path)
    assert (result.returncode, [file.read_text() for file in tmp_path.iterdir()]) == (2, ["mine"])


def test_help_names_every_format(intentd):
    text = intentd("convert", "--help").stdout
    assert [name for name in FORMATS if name not in text] == []


def test_a_shell_completes_commands_and_options(intentd):
    for words, expected in ("intentd ini", "init"), ("intentd convert --col", "--column"):
        environment = {
            "_INTENTD_COMPLETE": "complete_bash",
            "COMP_WORDS": words,
            "COMP_CWORD": str(words.count(" ")),
        }
        assert intentd(env=environment).stdout.split() == [expected]


def test_the_dashboard_fits_the_screen_escapes_names_and_clears_when_the_daemon_is_offline():
    dashboard, console = Dashboard("intentd"), Console(width=100, height=20)

    def render_screen():
        with console.capture() as capture:
            console.print(dashboard)
        return capture.get()

    for stream in [*map(str, range(50)), "[red]\x1b"]:
        forecast = Next("pour", ("cup",), 2.0, {})
        dashboard.handle_output(
            Belief(
                stream, 1.0, "event", {"tea": 0.8, "soup": 0.1}, forecast, None, {}, {}, Backtracking(1, True)
            )
        )
    assert r"[red]\x1b 1.0 s tea ########.. 0.80 pour(cup)" in " ".join(render_screen().split())
    assert "and 43 less recent streams" in render_screen() and render_screen().count("\n") <= 20
    dashboard.handle_output(Status(False))
    assert "offline" in render_screen() and "tea" not in render_screen()


async def test_watch_draws_the_dashboard_on_a_terminal(intentd, mosquitto):
    master, slave = pty.openpty()
    watcher = intentd.start(
        "watch",
        "--broker",
        mosquitto.url,
        stdout=slave,
        stderr=slave,
        env={"TERM": "xterm", "COLUMNS": "160"},
    )
    os.close(slave)
    with open(master) as terminal:
        try:
            await read_until(terminal, "Watching")
            start_daemon(intentd, mosquitto)
            await read_until(terminal, "online")
            async with open_tap(mosquitto) as tap:
                await tap.send("intentd/events/k", make_episode(STEPS_UNTIL_ASSIST))
            assert "Next action" in await read_until(terminal, "start turn_on(sink)")
            watcher.send_signal(signal.SIGINT)
            assert watcher.wait(TIMEOUT) == 0
        finally:
            watcher.kill()
