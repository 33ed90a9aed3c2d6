"""A few of the random runs of interruptions.py: each model but the ResNet, and six team methods."""

from collections import Counter

from interruptions import check_one


def test_random_runs_end_as_their_unbroken_runs_do():
    signals = sum((check_one(seed) for seed in range(6)), Counter())
    assert signals.total() >= 3, "most runs ended before their signals came"
