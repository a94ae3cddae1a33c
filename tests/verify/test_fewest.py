import pytest

from passlens.verify.fewest import fewest


@pytest.mark.parametrize("needed", [[0], [1], [0, 1, 2], [3, 6], [10], list(range(11))])
def test_finds_exactly_what_is_needed(needed):
    assert fewest(range(11), lambda kept: set(needed) <= set(kept), prune=11) == needed


@pytest.mark.parametrize("count", [0, 1, 5, 8])
def test_says_when_nothing_is_enough(count):
    assert fewest(range(count), lambda kept: False) is None


def test_makes_few_trials():
    trials = []
    assert len(fewest(range(1000), lambda kept: trials.append(kept) or len(kept) >= 300, prune=4)) == 300
    assert len(trials) <= 2 * 9 + 4
