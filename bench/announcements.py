"""How often the handmethat pack announces soaking and cleaning before they happen, beside a look-up table.

    python bench/announcements.py DIRECTORY [--on train]

DIRECTORY contains the event files handmethat.train.jsonl.gz and handmethat.test.jsonl.gz.

announced   a soak or clean action arrives while want_to_soak or want_to_clean is open, and that
            intention started before this action was seen
by name     the same, but the intention must be the action's own, and about the same object if it names one
come true   the announcement's own act, on its object if it names one, happens after its start and
            no later than its ending

A table learns from the training file which pairs of actions, by name or with their objects, are mostly
followed by soak or clean. Each of its announcements lasts for one action.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from adapters.recordings import read_events
from agent.mind.messages import Intention, Message
from agent.mind.tracker import Tracker
from rules.events import Action
from rules.load import load_model
from rules.unify import UNKNOWN, is_same_object

ACTS = {"want_to_soak": "soak", "want_to_clean": "clean"}

Episode = list[Action]
Key = Callable[[Action], object]

KEYS: dict[str, Key] = {
    "table, names": lambda it: it.action,
    "table, objects": lambda it: (it.action, it.args),
}


@dataclass
class Announcement:
    act: str
    object_id: str = UNKNOWN
    came_true: bool = False


class Score:
    def __init__(self) -> None:
        self.acts = self.announced = self.by_name = 0
        self.announcements: list[Announcement] = []

    def handle_action(self, action: Action, active: list[Announcement]) -> None:
        if action.action not in ACTS.values():
            return
        matching = [
            it for it in active if it.act == action.action and is_same_object(it.object_id, action.args[0])
        ]
        self.acts += 1
        self.announced += bool(active)
        self.by_name += bool(matching)
        for it in matching:
            it.came_true = True

    def __str__(self) -> str:
        true, made = sum(it.came_true for it in self.announcements), len(self.announcements)
        shares = (self.announced, self.acts), (self.by_name, self.acts), (true, made)
        return "".join(f"{f'{part}/{whole} = {part / max(whole, 1):.1%}':>20}" for part, whole in shares)


def read_episodes(path: Path) -> list[Episode]:
    streams = defaultdict(list)
    for event in read_events(str(path)):
        if isinstance(event, Action):
            streams[event.stream].append(event)
    return list(streams.values())


def score_pack(model: str, episodes: Iterable[Episode]) -> Score:
    tracker, score = Tracker(load_model(model)), Score()
    active: dict[str, Announcement] = {}

    def handle_messages(messages: list[Message]) -> None:
        for message in messages:
            if not isinstance(message, Intention):
                continue
            name, _, object_id = message.intention.removesuffix(")").partition("(")
            if message.state != "started":
                active.pop(message.id, None)
            elif name in ACTS:
                active[message.id] = Announcement(ACTS[name], object_id)
                score.announcements.append(active[message.id])

    for episode in episodes:
        for action in episode:
            handle_messages(tracker.advance(action.t - 1e-6, action.stream))
            score.handle_action(action, list(active.values()))
            handle_messages(tracker.observe(action))
        handle_messages(tracker.advance(float("inf"), episode[0].stream) + tracker.forget(episode[0].stream))
    return score


def iter_contexts(episodes: Iterable[Episode], key: Key) -> Iterator[tuple[object, Action | None]]:
    """Yield each action, and each episode's end, with the two actions before it."""
    for episode in episodes:
        for i, action in enumerate([*episode, None]):
            yield tuple(map(key, episode[max(i - 2, 0) : i])), action


def score_table(training: list[Episode], episodes: list[Episode], key: Key) -> Score:
    followers: dict[object, Counter[str]] = defaultdict(Counter)
    for pair, action in iter_contexts(training, key):
        followers[pair][action.action if action else "end"] += 1
    table = {pair: counts.most_common(1)[0][0] for pair, counts in followers.items()}
    score = Score()
    for pair, action in iter_contexts(episodes, key):
        active = [Announcement(table[pair])] if table.get(pair) in ACTS.values() else []
        score.announcements += active
        if action:
            score.handle_action(action, active)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--on", choices=("train", "test"), default="test", help="the file to score")
    parser.add_argument("--model", default="handmethat")
    options = parser.parse_args()
    training = read_episodes(options.directory / "handmethat.train.jsonl.gz")
    episodes = read_episodes(options.directory / f"handmethat.{options.on}.jsonl.gz")
    print(f"{'':14}{'announced':>20}{'by name':>20}{'come true':>20}")
    print(f"{'pack':14}{score_pack(options.model, episodes)}")
    for name, key in KEYS.items():
        print(f"{name:14}{score_table(training, episodes, key)}")


if __name__ == "__main__":
    main()
