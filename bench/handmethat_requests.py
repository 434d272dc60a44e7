"""Fits the request model of the handmethat pack, or cross-validates it.

    python bench/handmethat_requests.py DIRECTORY            writes the weights, and their hash into the pack
    python bench/handmethat_requests.py DIRECTORY --folds 5  prints figures, and writes nothing

DIRECTORY contains train.jsonl.xz: complete HandMeThat episodes, one a line. Their hidden fields are the labels.
"""

import argparse
import lzma
import re
from collections.abc import Sequence
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import msgspec

from adapters.handmethat.documents import ActionObject, SceneEntry
from adapters.handmethat.requests import convert_request
from adapters.handmethat.scenes import FLUENT_OF_STATE, RELATIONS
from agent.learn.requests import LabelledPlan, fit_settings, fit_trees
from agent.mind.requests.answers import list_words, rank_objects
from agent.mind.requests.model import KindDescription, RequestModel, RequestSettings, RequestVocabulary
from agent.mind.requests.ranker import MeaningTable, build_meaning_table, compute_meaning_probabilities
from agent.mind.requests.situation import ObjectSet, Situation
from rules.load import resolve_model_path
from rules.model import compute_hash
from rules.syntax.nodes import LearnedRequest
from rules.syntax.printer import format_statement
from rules.world.store import Ground

VOCABULARY = RequestVocabulary(
    request="request",
    verb="bring",
    any_noun="something",
    constraint="specified",
    move="move_to",
    take="pick_up",
    put="put",
    open="open",
    opened="opened",
    relations={fluent: preposition for preposition, fluent in RELATIONS.items()},
    describing="describing",
    unsearched="unsearched",
)
PARTIAL_VIEW_INTERVAL = 3  # every third episode is also learned from with some places unsearched


class LabelledEntry(SceneEntry, kw_only=True):
    kind: str = msgspec.field(name="type")
    subclass: str
    category: str = msgspec.field(name="class")


class LabelledEpisode(msgspec.Struct):
    goal_idx: int
    level: int
    current_object_dict: dict[str, LabelledEntry]
    action_list: list[ActionObject]
    utterance: tuple[str, dict[str, object], str | None]
    solution: list[ActionObject] = msgspec.field(name="_possible_solution")
    meant_objects: list[tuple[str, str | None]] = msgspec.field(name="_objects_in_meaning")

    @property
    def meaning(self) -> ObjectSet:
        return frozenset(name for name, _ in self.meant_objects)


def convert_actions(actions: list[ActionObject]) -> list[Ground]:
    return [(step.action, step.args) for step in map(ActionObject.to_step, actions)]


def list_transfers(actions: list[ActionObject]) -> list[tuple[str, str]]:
    return [(args[0], args[1]) for name, args in convert_actions(actions) if name == VOCABULARY.put]


def fit_episode_settings(episodes: Sequence[LabelledEpisode]) -> RequestSettings:
    entries = {x.kind: x for episode in episodes for x in episode.current_object_dict.values()}
    kinds = {
        kind: KindDescription(
            (x.category.lower(), x.subclass), tuple(sorted(FLUENT_OF_STATE[s] for s in x.states))
        )
        for kind, x in sorted(entries.items())
    }
    plans = [
        LabelledPlan(str(x.goal_idx), list_transfers(x.solution), len(list_transfers(x.action_list)))
        for x in episodes
    ]
    return fit_settings(VOCABULARY, kinds, plans)


def build_table(settings: RequestSettings, episode: LabelledEpisode, random: Random | None) -> MeaningTable:
    """With `random`, hide what a robot would not have seen after searching a random subset of the places."""
    scene, request = episode.current_object_dict, convert_request(*episode.utterance)
    facts = [(x.fluent, x.args) for name, entry in scene.items() for x in entry.iter_observations(name)]
    actions, words = (
        convert_actions(episode.action_list),
        list_words(VOCABULARY, request.args[1], request.constraints),
    )
    situation = Situation(settings, facts, actions, words)
    if random:
        places = [name for name in scene if name not in situation.objects]
        unsearched = random.sample(places, random.randrange(1, len(places)))
        hidden = {
            name
            for name, item in situation.objects.items()
            if item.place in unsearched or (item.holder != item.place and situation.is_closed(item.holder))
        }.difference(name for name, _ in situation.transfers)
        facts = [fact for fact in facts if fact[1][0] not in hidden]
        situation = Situation(
            settings, facts + [(VOCABULARY.unsearched, (x,)) for x in unsearched], actions, words
        )
    return build_meaning_table(situation)


type Example = tuple[int, bool, MeaningTable]  # the episode's index, and whether the view is partial


def fit_example_trees(episodes: Sequence[LabelledEpisode], examples: Sequence[Example]) -> Any:
    return fit_trees([x[2] for x in examples], [episodes[x[0]].meaning for x in examples])


def cross_validate(episodes: Sequence[LabelledEpisode], examples: Sequence[Example], fold_count: int) -> None:
    """Only the trees are held out. The goals' few parameters come from all episodes."""
    outcomes: dict[str, list[tuple[bool, float]]] = {}
    for fold in range(fold_count):
        trees = fit_example_trees(episodes, [x for x in examples if x[0] % fold_count != fold])
        for index, is_partial, table in (x for x in examples if x[0] % fold_count == fold):
            episode, declined = episodes[index], set[str]()
            meanings = list(zip(table.meanings, compute_meaning_probabilities(table, trees), strict=True))
            while len(declined) < (1 if is_partial else 3) and (ranking := rank_objects(meanings, declined)):
                name, p = ranking[0]
                groups = ["partial view" if is_partial else f"offer {len(declined) + 1}"]
                if not declined and not is_partial:
                    groups += [f"level {episode.level}", f"p from {min(int(p * 5), 4) / 5}"]
                for group in groups:
                    outcomes.setdefault(group, []).append((name in episode.meaning, p))
                if name in episode.meaning:
                    break
                declined.add(name)
    for group, pairs in sorted(outcomes.items()):
        right, mean_p = map(fmean, zip(*pairs, strict=True))
        print(f"{group:14} {len(pairs):5} requests  {right:.1%} right  mean p {mean_p:.3f}")


def write_weights(model: RequestModel) -> None:
    pack, data = resolve_model_path("handmethat"), model.to_bytes()
    pack.with_suffix(".safetensors").write_bytes(data)
    statement = format_statement(LearnedRequest("handmethat.safetensors", compute_hash(data)))
    pack.write_text(re.sub(r"(?m)^learned request .*", statement, pack.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--folds", type=int)
    options = parser.parse_args()
    with lzma.open(options.directory / "train.jsonl.xz") as file:
        episodes = list(map(msgspec.json.Decoder(LabelledEpisode).decode, file))
    settings, random = fit_episode_settings(episodes), Random(0)
    examples = [
        (index, is_partial, build_table(settings, episode, random if is_partial else None))
        for index, episode in enumerate(episodes)
        for is_partial in ((False,) if index % PARTIAL_VIEW_INTERVAL else (False, True))
    ]
    if options.folds:
        cross_validate(episodes, examples, options.folds)
    else:
        write_weights(RequestModel(settings, fit_example_trees(episodes, examples)))


if __name__ == "__main__":
    main()
