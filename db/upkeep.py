"""Work on a whole store: summing it up, merging into it and pruning it."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, bindparam, func, select

from tuner.db import schema
from tuner.db.precedence import IsStale, merged_miss, merged_pin, merged_winner
from tuner.db.records import Contents, Pin, Winner
from tuner.db.rows import MISSES, PINS, TRIALS, WINNERS, R, Rows
from tuner.db.store import Store


@dataclass(frozen=True)
class Counts:
    winners: int = 0
    pins: int = 0
    trials: int = 0
    misses: int = 0


def count(store: Store) -> Counts:
    tables = schema.winners, schema.pins, schema.trials, schema.misses
    with store.database.transaction("read") as connection:
        queries = (select(func.count()).select_from(table) for table in tables)
        return Counts(*(connection.execute(query).scalar_one() for query in queries))


def digest(winners: Iterable[Winner], pins: Iterable[Pin]) -> str:
    """Equal where the same configs are chosen with the same kernels. Times don't enter it."""
    choices = [
        (*WINNERS.key(x), x.graph.config, x.eager.config, x.versions.kernel, x.versions.triton)
        for x in winners
    ]
    pinned = [(*PINS.key(pin), pin.config) for pin in pins]
    return hashlib.sha256(json.dumps([sorted(choices), sorted(pinned)]).encode()).hexdigest()[:16]


def contents(store: Store) -> Contents:
    """Winners are read first, so that the trials behind each are there even during a sweep."""
    return Contents(
        tuple(store.winners()), tuple(store.pins()), tuple(store.trials()), tuple(store.misses())
    )


def merge(store: Store, sources: Sequence[Contents], is_stale: IsStale) -> Counts:
    """Add all the sources or none. Returns how many rows were added or replaced."""

    def absorb(rows: Rows[R], incoming: Iterable[R], merged: Callable[[R, R], R]) -> int:
        stored = {rows.key(record): record for record in rows.fetch(connection)}
        result = dict(stored)
        for record in incoming:
            if result.setdefault(key := rows.key(record), record) != record:
                result[key] = merged(result[key], record)
        changed = [result[key] for key in sorted(result) if result[key] != stored.get(key)]
        store.database.put(connection, rows, changed)
        return len(changed)

    better = functools.partial(merged_winner, is_stale=is_stale)
    with store.database.transaction("write") as connection:
        known = set(connection.scalars(select(schema.trials.c.id)))  # A trial never changes.
        trials = {x.id: x for source in sources for x in source.trials if x.id not in known}
        store.database.put(connection, TRIALS, [trials[key] for key in sorted(trials)])
        return Counts(
            winners=absorb(WINNERS, (x for source in sources for x in source.winners), better),
            pins=absorb(PINS, (x for source in sources for x in source.pins), merged_pin),
            trials=len(trials),
            misses=absorb(MISSES, (x for source in sources for x in source.misses), merged_miss),
        )


def stale(store: Store, is_stale: IsStale) -> Contents:
    return Contents(
        winners=tuple(filter(is_stale, store.winners())),
        trials=tuple(filter(is_stale, store.trials())),
    )


def older_than(store: Store, moment: datetime) -> Contents:
    """Pins are a user's own decisions, and never grow old."""
    return Contents(
        winners=tuple(x for x in store.winners() if x.created < moment),
        trials=tuple(x for x in store.trials() if x.created < moment),
        misses=tuple(x for x in store.misses() if x.last_seen < moment),
    )


def prune(store: Store, doomed: Contents) -> Counts:
    """Remove a selection by `stale` or `older_than`, but for rows that have changed since."""

    def unchanged(rows: Rows[R], records: Sequence[R]) -> set[R]:
        return set(records).intersection(rows.fetch(connection))

    with store.database.transaction("write") as connection:
        removed = Counts(
            winners=_remove(connection, WINNERS, unchanged(WINNERS, doomed.winners)),
            trials=_remove(connection, TRIALS, doomed.trials),
            misses=_remove(connection, MISSES, unchanged(MISSES, doomed.misses)),
        )
    store.database.compact()
    return removed


def _remove(connection: Connection, rows: Rows[R], records: Iterable[R]) -> int:
    keys = [rows.key_columns(record) for record in records]
    if keys:
        by_key = (column == bindparam(column.name) for column in rows.table.primary_key)
        connection.execute(rows.table.delete().where(*by_key), keys)
    return len(keys)
