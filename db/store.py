"""The store, as sweeps, dispatch and reports use it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, Table, func, select

from tuner.db import schema
from tuner.db.database import Database
from tuner.db.location import Where, locate
from tuner.db.precedence import outruns
from tuner.db.records import Basis, Miss, Pin, Trial, Winner
from tuner.db.rows import MISSES, PINS, TRIALS, WINNERS, R, Rows, storable
from tuner.db.snapshot import Snapshot, read_revision, read_snapshot


class Key(NamedTuple):
    problem: str
    target: str
    basis: Basis


class Store:
    """Each method is one transaction, and raises `StoreError` if it fails.

    No connection is kept, so there is nothing to close, and threads and forks may share a store.
    A filter that is None matches every row. `str` gives the location, without any password.
    """

    def __init__(self, where: Where = None, *, read_only: bool = False, wait_s: float = 30) -> None:
        """Open a path or URL, by default `$TUNER_DB` or else the one in the user's cache folder.

        A writer creates and migrates the store. A reader does neither: it raises `StoreMissing`.
        After `wait_s` behind another process's lock, any call raises `StoreBusy`.
        """
        self.database = Database(locate(where), read_only=read_only, wait_s=wait_s)

    def __str__(self) -> str:
        return str(self.database.location)

    def add_trial(self, trial: Trial) -> None:
        """The trial is on disk when this returns."""
        with self.database.transaction("append") as connection:
            connection.execute(schema.trials.insert(), TRIALS.encode(trial))

    def trials(
        self,
        problem: str | None = None,
        target: str | None = None,
        basis: Basis | None = None,
        *,
        operation: str | None = None,
        limit: int | None = None,
    ) -> list[Trial]:
        """Oldest first. `operation` precedes a problem's colon. `limit` keeps the newest."""
        column = schema.trials.c
        query = _matching(select(schema.trials), problem=problem, target=target, basis=basis)
        if operation is not None:
            prefix = f"{operation}:"
            query = query.where(func.substr(column.problem, 1, len(prefix)) == prefix)
        query = query.order_by(column.created.desc(), column.id.desc()).limit(limit)
        return self._read(TRIALS, query)[::-1]

    def trial_counts(self, problem: str | None = None, target: str | None = None) -> dict[Key, int]:
        """The configs tried in any version, as a sweep counts: with failures, but no duplicates."""
        column = schema.trials.c
        key = [column[name] for name in Key._fields]
        query = select(*key, func.count(column.config.distinct())).group_by(*key)
        query = query.where(column.failure.is_distinct_from("duplicate"))
        query = _matching(query, problem=problem, target=target)
        with self.database.transaction("read") as connection:
            return {Key._make(row[:-1]): row[-1] for row in connection.execute(query)}

    def save_winner(self, winner: Winner, *, replacing: Winner | None = None) -> Winner:
        """Store a sweep's winner, and return the one that now stands.

        `replacing` is the stored winner that the sweep began with. It goes even if its time is
        lower, since the finals timed it again. Any other was saved meanwhile by another process,
        and stays if it is faster with the same software.
        """
        with self.database.transaction("write") as connection:
            for rival in WINNERS.fetch(connection, **WINNERS.key_columns(winner)):
                if rival != replacing and outruns(rival, winner):
                    return rival
            self.database.put(connection, WINNERS, [winner])
        return winner

    def winner(self, problem: str, target: str, basis: Basis) -> Winner | None:
        return next(iter(self.winners(problem, target, basis)), None)

    def winners(
        self, problem: str | None = None, target: str | None = None, basis: Basis | None = None
    ) -> list[Winner]:
        """Sorted by problem, target and basis."""
        query = _matching(select(schema.winners), problem=problem, target=target, basis=basis)
        return sorted(self._read(WINNERS, query), key=WINNERS.key)

    def snapshot(self, target: str) -> Snapshot:
        with self.database.transaction("read") as connection:
            return read_snapshot(connection, target)

    def revision(self, target: str) -> int:
        """Within one process, changes when the target's winners or pins do. Cheap to poll."""
        with self.database.transaction("read") as connection:
            return read_revision(connection, target)

    def pin(self, pin: Pin) -> None:
        with self.database.transaction("write") as connection:
            self.database.put(connection, PINS, [pin])

    def unpin(self, problem: str, target: str) -> bool:
        """Whether there was a pin."""
        with self.database.transaction("write") as connection:
            return bool(_delete(connection, schema.pins, problem, target))

    def pins(self, target: str | None = None) -> list[Pin]:
        return sorted(self._read(PINS, _matching(select(schema.pins), target=target)), key=PINS.key)

    def add_misses(self, target: str, calls: Mapping[str, int]) -> None:
        """Add to each problem's count of calls. One that was set aside stays so."""
        misses = [Miss(problem, target, count) for problem, count in calls.items()]
        with self.database.transaction("write") as connection:
            self.database.put(
                connection,
                MISSES,
                misses,
                lambda new: {
                    "calls": schema.misses.c.calls + new.calls,
                    "last_seen": new.last_seen,
                },
            )

    def misses(self, target: str | None = None) -> list[Miss]:
        """The most called first, with those set aside."""
        found = self._read(MISSES, _matching(select(schema.misses), target=target))
        return sorted(found, key=lambda miss: (-miss.calls, MISSES.key(miss)))

    def set_aside(self, problem: str, target: str, reason: str) -> None:
        """Mark a miss as not to be tuned. An empty reason puts it back in the queue."""
        update = schema.misses.update().filter_by(problem=problem, target=target)
        with self.database.transaction("write") as connection:
            connection.execute(update.values(set_aside=storable(reason)))

    def remove_misses(self, target: str, problems: Iterable[str]) -> None:
        with self.database.transaction("write") as connection:
            for problem in problems:
                _delete(connection, schema.misses, problem, target)

    def _read(self, rows: Rows[R], query: Select[Any]) -> list[R]:
        with self.database.transaction("read") as connection:
            found = connection.execute(query).mappings().all()
        return [rows.decode(row) for row in found]  # Outside the lock, which holds writers up.


def _matching(query: Select[Any], **wanted: str | None) -> Select[Any]:
    return query.filter_by(**{name: x for name, x in wanted.items() if x is not None})


def _delete(connection: Connection, table: Table, problem: str, target: str) -> int:
    return connection.execute(table.delete().filter_by(problem=problem, target=target)).rowcount
