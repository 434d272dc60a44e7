"""Topic filters, as the settings of mappings and telemetry give them."""

from rules.errors import InputError


def check_topic_filter(topic_filter: str, allows_any_depth: bool = False) -> None:
    if allows_any_depth and topic_filter.endswith("/#"):
        topic_filter = topic_filter.removesuffix("/#")
    levels = topic_filter.split("/")
    if not topic_filter or "#" in topic_filter or any("+" in level and level != "+" for level in levels):
        rule = "# only as the last of several" if allows_any_depth else "no #"
        raise InputError(f"use + for a whole level, and {rule}")


def match_wildcards(topic_filter: str, topic: str) -> list[str] | None:
    """Return the level of `topic` at each `+` and the levels at `#`, or None if `topic` does not match.

    >>> match_wildcards("stat/+/POWER", "stat/hob/POWER"), match_wildcards("stat/+", "stat/hob/POWER")
    (['hob'], None)
    >>> match_wildcards("stat/#", "stat/hob/POWER"), match_wildcards("stat/#", "stat")
    (['hob/POWER'], [''])
    """
    patterns = topic_filter.split("/")
    levels = topic.split("/", len(patterns) - 1 if patterns[-1] == "#" else -1)
    if patterns[-1] == "#" and len(levels) == len(patterns) - 1:
        levels.append("")
    if len(patterns) != len(levels):
        return None
    pairs = list(zip(patterns, levels, strict=True))
    if any(pattern not in ("+", "#", level) for pattern, level in pairs):
        return None
    return [level for pattern, level in pairs if pattern in ("+", "#")]


def find_shared_topic(first: str, second: str) -> str | None:
    """Return a topic that both filters match, with `+` for a level that neither fixes, or None.

    >>> find_shared_topic("a/+/c", "+/b/#"), find_shared_topic("a/+", "a/b/c/#")
    ('a/b/c', None)
    """
    depth = max(first.count("/"), second.count("/")) + 1
    first_levels, second_levels = (
        text.replace("#", "/".join("+" * (depth - text.count("/")))).split("/") for text in (first, second)
    )
    topic = "/".join(b if a == "+" else a for a, b in zip(first_levels, second_levels, strict=False))
    return topic if None not in (match_wildcards(first, topic), match_wildcards(second, topic)) else None
