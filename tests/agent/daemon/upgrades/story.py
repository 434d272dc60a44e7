"""Made-up inputs of every kind, before and after an upgrade.

Run from the root of a release's checkout, it writes the state directories that this release leaves:

    PYTHONPATH=. python PATH/TO/story.py PATH/TO/0.1.0.tar.xz

The archives hold to these inputs and models, so a change here means writing each again with its own release.
"""

import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from adapters.mapping import ActionSource
from adapters.telemetry.sources import BareSource
from agent.mind.state import cache
from tests.agent.daemon.rig import SimulatedDaemon
from tests.agent.soaking import MODEL, STEPS_UNTIL_ASSIST, make_episode

HERE = Path(__file__).parent
VARIANTS = "plain", "detail"
FILLER_ENTRY_COUNT = 2100  # entries; more than 0.2.0 rebuilt from
END_TIME = 13.0  # on the simulated clock
RESIDENT_STREAM_COUNT = 3  # so that a release that evicts streams has some
SIMULATOR_STEPS = [
    b"Human picks up the rag 1 at the table.",
    b"Human moves to the sink.",
    b"Human puts the rag 1 into the sink.",
    b"Human toggles the sink on.",
    b"Human makes the rag 1 soaked in the sink.",
]


def create_daemon(variant, directory=None, elapsed=0.0, model=HERE / "cell.rules"):
    return SimulatedDaemon(
        str(model),
        directory,
        elapsed,
        models={"intentd/tracks/+": str(HERE / "lobby.rules"), "intentd/handmethat/+": MODEL},
        # As the archives' releases defined the preset, since their stored timers depend on its interval.
        values=(BareSource("teslamate/cars/+/speed", unit="km/h", on_change=True),),
        actions=(ActionSource("doors/+", "{1}", "look", when={"open": True}),),
        detail=variant == "detail",
        paths=1,
    )


def send_action(daemon, name, words, ago=0.0, **more):
    action, *args = words.split()
    return daemon.send_message(
        f"intentd/events/{name}", {"t": daemon.system.elapsed - ago, "action": action, "args": args, **more}
    )


def send_soak_plan(daemon, name):
    return daemon.send_message(
        f"intentd/events/{name}", make_episode(STEPS_UNTIL_ASSIST, daemon.system.elapsed, gap=0.0)
    )


def send_feed_inputs(daemon, frames):
    for n in frames:
        people = [{"id": 7, "x": 8, "y": 2 + n / 8}, {"id": 8, "x": 12 - n / 8, "y": 7}]
        ball = {"id": "b", "kind": "ball", "x": 8.2, "y": 2 + n / 8}
        daemon.send_message("intentd/tracks/lobby", {"t": n / 10, "entities": [*people, ball]})
        daemon.send_message("intentd/telemetry/car", {"t": n / 10, "speed": 20 - n / 4})
        if n % 10 == 0:
            daemon.send_message("teslamate/cars/1/speed", b"%d" % (90 - n))
            daemon.send_message("doors/hall", {"open": n < 70})
        if n % 17 == 0:
            daemon.send_message("intentd/handmethat/home", SIMULATOR_STEPS[n // 17])
        daemon.advance_time(0.1)


def send_first_half(daemon, variant):
    """It ends as a kill would, with entries after the snapshot."""
    brief = variant == "detail"  # which keeps much for each event
    daemon.send_message("intentd/events/a:ann", {"t": 0, "fluent": "gloved", "value": True})
    send_action(daemon, "a:ann", "toggle_on sink", id="once")
    for _ in range(0 if brief else FILLER_ENTRY_COUNT):
        daemon.send_message("intentd/events/a:ann", {"t": 0, "alive": True})
    send_action(daemon, "a:cy", "take nut")
    send_action(
        daemon,
        "a:cy",
        "toggle_on fan",
        p=0.6,
        alternatives=[{"action": "toggle_on", "args": ["lamp"], "p": 0.3}],
    )
    for out_of_range in {"alive": True}, {"action": "look"}:  # too few to show that its clock has moved
        daemon.send_message("intentd/events/a:cy", {"t": 1e9, **out_of_range})
    for n in range(70):
        if not (brief and n % 10):
            send_action(daemon, "b:dee", f"move_to room#{n % 3}")
        daemon.advance_time(0.1)
    daemon.send_message("intentd/events/c:eve", [*make_episode(), {"t": 5, "end": True}])
    send_soak_plan(daemon, "d:flo")
    daemon.send_message(
        "intentd/feedback/d:flo",
        {"id": daemon.get_payloads("intentd/assist/d:flo")[0]["id"], "result": "declined"},
    )
    for name, part in ("e:gus", "bolt"), ("e:hal", "pin"):  # the second waits for the arm
        daemon.send_message(
            f"intentd/events/{name}", {"t": daemon.system.elapsed, "fluent": "gloved", "value": True}
        )
        send_action(daemon, name, f"reach {part}")
        send_action(daemon, name, "look", p=0.8, alternatives=[{"action": "take", "args": ["cap"], "p": 0.1}])
        send_action(daemon, name, "look")
    send_feed_inputs(daemon, range(45 if brief else 0, 55))
    daemon.journal.write_snapshot()
    send_feed_inputs(daemon, range(55, 58))
    daemon.system.elapsed = END_TIME


def run_first_half(variant, directory=None):
    send_first_half(daemon := create_daemon(variant, directory), variant)
    return daemon


def send_second_half(daemon):
    # An idle stream reports a shared change in its next belief, which the archives' releases did at once.
    send_action(daemon, "a:ann", "move_to hall")
    start = len(daemon.published)
    send_feed_inputs(daemon, range(58, 80))
    send_action(daemon, "a:ann", "toggle_on sink", id="once", t=0.0)
    send_action(daemon, "a:ann", "reach nut")
    send_action(daemon, "a:ann", "fit nut")
    send_action(daemon, "a:ann", "reach screw")
    send_action(daemon, "b:dee", "pick_up rag#2 table", ago=daemon.system.elapsed - 3.05)
    send_soak_plan(daemon, "c:eve")
    send_action(daemon, "e:gus", "fit bolt")
    send_action(daemon, "a:cy", "toggle_on fan", p=0.5)
    for seconds in 100, 1000:
        daemon.advance_time(seconds)
        daemon.system.elapsed = round(daemon.system.elapsed, 3)  # ids derive from the exact time
        send_soak_plan(daemon, "d:flo")
    daemon.advance_time(1e6)
    return daemon.published[start:]


def write_archive(archive):
    cache.MAX_RESIDENT_STREAMS = RESIDENT_STREAM_COUNT
    with TemporaryDirectory() as root, tarfile.open(archive, "w:xz") as tar:
        for variant in VARIANTS:
            (directory := Path(root, variant)).mkdir()
            run_first_half(variant, directory).journal.database.close()
        for file in sorted(Path(root).glob("*/*")):
            member = tarfile.TarInfo(file.relative_to(root).as_posix())
            member.size = file.stat().st_size
            with file.open("rb") as data:
                tar.addfile(member, data)


if __name__ == "__main__":
    write_archive(sys.argv[1])
