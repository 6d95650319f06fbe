import itertools
import random
from dataclasses import replace
from pathlib import Path

import pytest

from tests.db.samples import PROBLEM, day, trial, versions, winner
from tuner.db import upkeep
from tuner.db.errors import StoreError
from tuner.db.records import Contents, Miss, Pin
from tuner.db.store import Store
from tuner.db.upkeep import Counts


def is_stale(record):
    return record.versions.kernel == "old"


def merge(store, *sources):
    return upkeep.merge(store, sources, is_stale)


def random_contents(rng):
    """Few values for each field, so that keys collide and ranks tie."""
    problems = [str(i) for i in range(40) if rng.random() < 0.8]

    def moment():
        return day(rng.randrange(3))

    def software():
        return versions(kernel=rng.choice(["old", "a", "b"]), triton=rng.choice(["3.9", "3.10"]))

    return Contents(
        tuple(
            winner(
                rng.randint(1, 2),
                rng.choice("xy"),
                problem=x,
                versions=software(),
                created=moment(),
            )
            for x in problems
        ),
        tuple(Pin(x, "h100", rng.choice("xy"), moment()) for x in problems),
        tuple(trial(id=x, created=day(0)) for x in problems),
        tuple(Miss(x, "h100", rng.randrange(9), rng.choice(["", "a"]), moment()) for x in problems),
    )


def test_merging_gives_the_same_store_in_any_order_and_grouping(store, tmp_path):
    sources = [random_contents(random.Random(seed)) for seed in range(3)]
    merge(store, *sources)
    for i, order in enumerate(itertools.permutations(sources)):
        other = Store(tmp_path / f"{i}.db")
        for source in order:
            merge(other, source)
        assert upkeep.contents(other) == upkeep.contents(store)
    assert merge(store, *sources, upkeep.contents(store)) == Counts()


@pytest.mark.parametrize(
    ("kept", "dropped"),
    [
        (winner(1, created=day(0)), winner(2, created=day(1))),
        (winner(2), winner(1, versions=versions(kernel="old", triton="9.0"))),
        (
            winner(2, versions=versions(triton="3.10.0")),
            winner(1, versions=versions(triton="3.9.0")),
        ),
    ],
    ids=["faster", "not stale", "newer Triton"],
)
def test_a_merge_keeps_the_better_winner(store, kept, dropped):
    merge(store, Contents((dropped,)))
    assert merge(store, Contents((kept,))) == Counts(winners=1)
    assert merge(store, Contents((dropped,))) == Counts()
    assert store.winners() == [kept]


def test_a_faster_and_newer_estimate_does_not_displace_a_measurement(store):
    measured = store.save_winner(winner(10, created=day(0)))
    merge(store, Contents((winner(1, basis="estimated", created=day(1)),)))
    assert store.snapshot("h100").measured[PROBLEM] == measured


def test_a_merge_keeps_the_later_pin_and_the_larger_count(store):
    pin, miss = Pin("a", "h100", "torch", day(2)), Miss("a", "h100", 5, "", day(2))
    older = Pin("a", "h100", "x", day(1)), Miss("a", "h100", 3, "too large", day(1))
    merge(store, Contents(pins=(pin,), misses=(miss,)))
    merge(store, Contents(pins=older[:1], misses=older[1:]))
    assert (store.pins(), store.misses()) == ([pin], [replace(miss, set_aside="too large")])


def test_a_merge_that_fails_at_its_end_adds_nothing(store):
    with pytest.raises(StoreError):
        merge(store, Contents((winner(),), (), (trial(),), (Miss("a", "h100", 2**70),)))
    assert upkeep.count(store) == Counts()


def test_the_digest_follows_choices_and_not_times_or_order():
    a, b, pin = winner(), winner(problem="b"), Pin(PROBLEM, "h100", "torch")
    assert upkeep.digest([a, b], []) == upkeep.digest([b, winner(11, created=day(1))], [])
    others = [
        *(winner(config="other"), winner(eager=a.torch), winner(basis="estimated")),
        *(winner(target="a100"), winner(versions=versions(kernel="new"))),
    ]
    digests = {upkeep.digest([x], []) for x in (a, b, *others)} | {upkeep.digest([a], [pin])}
    assert len(digests) == 8


def test_pruning_removes_the_stale_and_keeps_the_rest(store):
    old = versions(kernel="old")
    kept = Contents((winner(),), (Pin("a", "h100", "x"),), (trial(),), (Miss("a", "h100", 1),))
    merge(store, kept, Contents((winner(target="a100", versions=old),), (), (trial(versions=old),)))
    assert upkeep.prune(store, upkeep.stale(store, is_stale)) == Counts(winners=1, trials=1)
    assert upkeep.contents(store) == kept


def test_pruning_by_age_spares_pins_and_rows_renewed_since_the_preview(store):
    winners = tuple(winner(problem=x, created=day(0)) for x in "ab")
    misses = tuple(Miss(x, "h100", 1, last_seen=day(0)) for x in "ab")
    trials = trial(created=day(0)), trial(created=day(2))
    merge(store, Contents(winners, (Pin("a", "h100", "x", day(0)),), trials, misses))
    doomed = upkeep.older_than(store, day(1))
    renewed = store.save_winner(winner(9, problem="a"))
    store.add_misses("h100", {"a": 1})
    assert upkeep.prune(store, doomed) == Counts(winners=1, trials=1, misses=1)
    assert upkeep.count(store) == Counts(1, 1, 1, 1)
    assert (store.winners(), store.trials()) == ([renewed], [trials[1]])


def test_pruning_shrinks_the_file(tmp_path):
    store = Store(path := Path(tmp_path, "tuner.db"))
    empty = path.stat().st_size
    store.add_trial(trial(detail="x" * 100_000, created=day(0)))
    upkeep.prune(store, upkeep.older_than(store, day(1)))
    assert path.stat().st_size == empty
