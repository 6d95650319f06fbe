"""What dispatch needs of a store, held in memory."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import cast

from sqlalchemy import Connection, func, select

from tuner.db.records import Basis, Winner
from tuner.db.rows import WINNERS
from tuner.db.schema import pins, winners


@dataclass(frozen=True)
class Snapshot:
    """One target's winners and pinned configs at one moment, each by problem."""

    measured: Mapping[str, Winner]
    estimated: Mapping[str, Winner]
    pins: Mapping[str, str]
    revision: int  # Differs from `Store.revision(target)` once any of them has changed.


class LazyWinners(Mapping[str, Winner]):
    """Decodes a winner when it is asked for, and raises `StoreError` then if it is damaged."""

    def __init__(self, connection: Connection, target: str, basis: Basis) -> None:
        self._shared = {"target": target, "basis": basis}
        query = select(winners.c.problem, winners.c.record).filter_by(**self._shared)
        with connection.execute(query) as result:
            # From the driver: SQLAlchemy's row objects would nearly double the time.
            self._records: dict[str, str] = dict(cast(Iterable[tuple[str, str]], result.cursor))

    def __getitem__(self, problem: str) -> Winner:
        return WINNERS.decode({"problem": problem, "record": self._records[problem]} | self._shared)

    def __contains__(self, problem: object) -> bool:
        return problem in self._records

    def __iter__(self) -> Iterator[str]:
        return iter(self._records)

    def __len__(self) -> int:
        return len(self._records)


def read_snapshot(connection: Connection, target: str) -> Snapshot:
    return Snapshot(
        LazyWinners(connection, target, "measured"),
        LazyWinners(connection, target, "estimated"),
        _pins(connection, target),
        read_revision(connection, target),
    )


def read_revision(connection: Connection, target: str) -> int:
    """Follows from the rows and not from a counter, so it notices a file that was replaced too."""
    total = connection.scalar(select(func.sum(winners.c.checksum)).filter_by(target=target))
    return hash((total or 0, frozenset(_pins(connection, target).items())))


def _pins(connection: Connection, target: str) -> dict[str, str]:
    query = select(pins.c.problem, pins.c.config).filter_by(target=target)
    return dict(connection.execute(query).all())
