"""From a request's words to constraints, and from its meanings to ranked objects with their reasons."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Set

from agent.mind.requests.model import RequestVocabulary
from agent.mind.requests.situation import NOUN, Property, Situation
from rules.events import get_object_kind


def list_words(
    vocabulary: RequestVocabulary, noun: str, constraints: Iterable[tuple[str, ...]]
) -> list[Property]:
    words = [(name, value) for name, value in constraints]
    return words if noun == vocabulary.any_noun else [*words, (NOUN, noun)]


def rank_objects(
    meanings: Iterable[tuple[Collection[str], float]], declined: Set[str]
) -> list[tuple[str, float]]:
    """Return each object's probability of being meant, given that none of `declined` is. The likeliest is first.

    >>> rank_objects([({"a", "b"}, 0.5), ({"b"}, 0.125), ({"c"}, 0.25), ((), 0.125)], {"a"})
    [('c', 0.5), ('b', 0.25)]
    """
    total, weights = 0.0, defaultdict[str, float](float)
    for names, p in meanings:
        if declined.isdisjoint(names):
            total += p
            for name in names:
                weights[name] += p
    return sorted(
        ((name, min(p / total, 1.0)) for name, p in weights.items() if p), key=lambda x: (-x[1], x[0])
    )


def explain_object(situation: Situation, name: str, needed_p: float) -> str:
    """Return the evidence that the object `name` is meant, as the end of a sentence."""
    objects, prepositions = situation.objects, situation.settings.vocabulary.relations
    item = objects[name]
    position = f"{prepositions[item.relation]} {_format_holder(item.holder)}"
    moved = {x: holder for x, holder in situation.transfers if x != name and get_object_kind(x) == item.kind}
    if moved:
        destination = [*moved.values()][-1]
        names = [x for x, holder in moved.items() if holder == destination]
        others = [
            x for x in situation.names_by_kind[item.kind] if x != name and objects[x].holder != destination
        ]
        which = f"one of {len(others) + 1} left" if others else "the last one"
        return (
            f"{' and '.join(names)} {'is' if len(names) == 1 else 'are'} already moved to "
            f"{_format_holder(destination)}, and this is {which}, {position}"
        )
    clauses = [f"it is {position}", f"the goal that the actions suggest needs it with {needed_p:.0%}"]
    if any(map(situation.is_within_reach, situation.names_by_kind[item.kind])):
        clauses.append(f"the person has gone to {_format_holder(situation.place)}, which has one of its kind")
    if situation.words:
        clauses.append(f"the words fit {len(situation.matching_names)} of {len(objects)} objects")
    return f"{', '.join(clauses[:-1])}, and {clauses[-1]}"


def _format_holder(name: str) -> str:
    return name if "#" in name else f"the {name}"
