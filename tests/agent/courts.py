"""A play on a court whose frames show no basket."""

from rules.scenes import Entity, Scene

COURT = """
action pass, shoot. intention score. landmark 'basket#1': (8, 6).
fluent scored. shoot initiates scored.
"""


def build_play_scenes(*extra_entities):
    """Ann passes to Bob, who shoots at (8, 6)."""
    balls = [0.3] * 10 + list(range(1, 8)) + [8] * 20 + [8 + n * 1.1j for n in range(1, 8)]
    players = Entity("ann", "player", 0, 0), Entity("bob", "player", 8, 0)
    return [
        Scene("court", n / 10, (*players, Entity("b", "ball", position.real, position.imag), *extra_entities))
        for n, position in enumerate(balls)
    ]
