import itertools
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest

from tuner.kernels.config import Config
from tuner.search.search import Search
from tuner.search.space import Space
from tuner.search.stopping import Patience, trials_left
from tuner.sweep import STRATEGIES

LOADS = ("plain", "async", "engine", "hopeless")


@dataclass(frozen=True)
class Tiled(Config):
    family: ClassVar[str] = "tiled"
    load: str
    block: tuple[int, ...]
    stages: int


@dataclass(frozen=True)
class Thin(Config):
    family: ClassVar[str] = "thin"
    block: tuple[int, ...]


SIDES = 16, 32, 64, 128
CONFIGS = [
    *itertools.starmap(Tiled, itertools.product(LOADS, itertools.product(SIDES, SIDES), (2, 3, 4))),
    *(Thin((side,)) for side in SIDES),
]


def estimate_us(config):
    if isinstance(config, Thin):
        return 17 + config.block[0] / 100
    base = {"engine": 10, "async": 13, "plain": 16, "hopeless": 90}[config.load]
    return base + sum(abs(math.log2(side / 64)) for side in config.block) / 4 + 1 / config.stages


SPACE = Space(CONFIGS, np.array([estimate_us(config) for config in CONFIGS]))


def search(time_us, trials, related=(), seed=0):
    searching, tried = Search(SPACE, "surrogate", seed, {}, related), []
    while len(tried) < trials:
        batch = [searching.ask() for _ in range(4)]
        for config in batch:
            searching.tell(config, time_us(config))
        tried += batch
    return tried


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_first_trial_is_the_lowest_estimate(strategy):
    assert Search(SPACE, strategy, 0, {}).ask() == Tiled("engine", (64, 64), 4)


def test_the_first_trials_cover_every_family_and_value_that_is_not_ruled_out():
    tried = search(estimate_us, 12)
    assert {config.family for config in tried} == {"tiled", "thin"}
    tiled = [config for config in tried if isinstance(config, Tiled)]
    assert {config.load for config in tiled} == {"plain", "async", "engine"}
    assert {config.stages for config in tiled} == {2, 3, 4}
    assert {config.block[1] for config in tiled} == set(SIDES)


def test_a_value_that_the_estimate_underrates_is_found():
    def time_us(config):
        return estimate_us(config) / (2 if getattr(config, "load", "") == "plain" else 1)

    assert min(map(time_us, search(time_us, 32))) < 1.02 * min(map(time_us, CONFIGS))


def test_failures_teach_it_to_stay_away():
    def time_us(config):
        return math.inf if getattr(config, "load", "") == "engine" else estimate_us(config)

    later = search(time_us, 40)[16:]
    assert sum(time_us(config) == math.inf for config in later) <= len(later) // 6


def test_a_related_search_leads_only_where_it_knows_better_than_the_estimate():
    inferred, others = Tiled("engine", (64, 64), 4), CONFIGS[48:96:5]
    agreeing = {config: estimate_us(config) for config in others}
    assert search(estimate_us, 1, [agreeing])[0] == inferred
    assert search(estimate_us, 1, [agreeing | {others[3]: 5.0}])[:2] == [others[3], inferred]


def test_a_related_search_with_nothing_that_ran_here_is_ignored():
    useless = [{Thin((7,)): 1.0}, {CONFIGS[0]: math.inf}, {}]
    assert search(estimate_us, 8, useless) == search(estimate_us, 8)


def test_a_whole_space_can_be_asked_for_before_any_answer():
    space = Space(CONFIGS[:40])
    searching = Search(space, "surrogate", 0, {CONFIGS[0]: 1.0})
    assert {searching.ask() for _ in range(39)} == set(CONFIGS[1:40])


@pytest.mark.parametrize(
    ("times_us", "left"),
    [
        ([], 4),
        ([math.inf] * 4, 0),
        ([50, 49.9, 49.8], 1),
        ([50, 60, 60, 40], 3),
        ([50, 49.4, 48.8], 3),  # Small gains add up.
        ([90, 80, 70, 60, 50, 40, 30], 1),
        ([50, 10.4], 0),
    ],
)
def test_it_stops_without_gains_at_its_limit_or_at_the_roofline(times_us, left):
    assert trials_left(times_us, 10, Patience(trials=3, gain=0.02, limit=8)) == left
