"""A short run of each target of bench/fuzz.py."""

import pytest

from bench.fuzz import Target, build_targets, fuzz_target


@pytest.mark.parametrize("name", build_targets())
def test_mutated_input_is_accepted_or_rejected(name):
    target = build_targets()[name]
    assert all(target.read(seed) for seed in target.seeds)
    _, accepted_count, failures = fuzz_target(target, 0, lambda input_count: input_count < 200)
    assert not failures
    assert accepted_count >= 5


def test_a_crash_is_reported():
    (kind,) = fuzz_target(
        Target(lambda data: bool(data.decode()), [b"a b c"]), 0, lambda input_count: input_count < 200
    ).failures
    assert kind.startswith("UnicodeDecodeError")
