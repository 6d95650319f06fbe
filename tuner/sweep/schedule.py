"""Whose turn it is on the device."""

import math
from collections.abc import Sequence

from tuner.sweep.tuning import Tuning

Turn = tuple[Tuning, int]  # With the most configs that it may propose.


def in_order(active: Sequence[Tuning], width: int) -> Turn | None:
    """With no budget, each problem is finished before the next."""
    return next(((tuning, width) for tuning in active if tuning.wanted), None)


def first_answer(active: Sequence[Tuning], width: int, problems: int) -> Turn | None:
    """The problems share one batch's worth of compiles, so that all soon have a winner."""
    lacking = (x for x in active if not x.pending and not x.winner and x.wanted)
    return next(((tuning, math.ceil(width / problems)) for tuning in lacking), None)


def most_promising(active: Sequence[Tuning], width: int) -> Turn | None:
    """Nobody's, until every problem has its first answer."""
    if not all(x.winner or not (x.pending or x.wanted) for x in active):
        return None
    chosen = max((tuning for tuning in active if tuning.wanted), key=_promise_us, default=None)
    return (chosen, width) if chosen else None


def _promise_us(tuning: Tuning) -> float:
    """What is at stake, shared over the trials so far: the n-th is the best one time in n."""
    return at_stake_us(tuning) / (len(tuning.standings) + len(tuning.pending) + 1)


def at_stake_us(tuning: Tuning) -> float:
    """Calls times the distance from the roofline: the most that tuning could still save."""
    winner = tuning.winner
    known_us = tuning.best_us, winner.graph.time_us if winner else None
    time_us = min(filter(None, known_us), default=tuning.roofline_us)
    return tuning.calls * max(time_us - tuning.roofline_us, 0.0)
