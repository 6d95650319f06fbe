"""A sweep's access to the store. If the store fails, the sweep goes on and its work is held."""

from collections.abc import Callable
from typing import TypeVar

from tuner.db.errors import StoreError
from tuner.db.records import Trial, Winner
from tuner.db.store import Key, Store
from tuner.sweep.events import Listener, StoreFailed
from tuner.sweep.nearby import nearest

T = TypeVar("T")


class Ledger:
    """With no store it keeps nothing."""

    def __init__(self, store: Store | None, listener: Listener) -> None:
        self._store, self._listener = store, listener
        self._held: list[Callable[[Store], object]] = []
        self.error = ""
        counts: dict[Key, int] = self._read(lambda store: store.trial_counts(), {})
        self.keys = set(counts)  # Those with trials.

    def trials(self, key: Key) -> list[Trial]:
        return self._read(lambda store: store.trials(*key), [])

    def winner(self, key: Key) -> Winner | None:
        return self._read(lambda store: store.winner(*key), None)

    def related(self, key: Key) -> dict[Key, list[Trial]]:
        """The trials under each of the keys that are most like this one, itself included."""
        return {other: self.trials(other) for other in nearest(key, self.keys)}

    def add(self, trial: Trial) -> None:
        self.keys.add(Key(trial.problem, trial.target, trial.basis))
        self._write(lambda store: store.add_trial(trial), None)

    def crown(self, winner: Winner, replacing: Winner | None) -> Winner:
        """Returns the winner that stands, which may be a faster one from another process."""
        return self._write(lambda store: store.save_winner(winner, replacing=replacing), winner)

    def flush(self) -> None:
        """Try once more to write what is held. `error` is empty if all is stored."""
        try:
            while self._store and self._held:
                self._held[0](self._store)
                del self._held[0]
        except StoreError as error:
            self.error = str(error)
        else:
            self.error = ""

    def _read(self, call: Callable[[Store], T], otherwise: T) -> T:
        # After one failure the store is left alone: each call could wait long for a lock.
        if self._store and not self.error:
            try:
                return call(self._store)
            except StoreError as error:
                self.error = str(error)
                self._listener(StoreFailed(self.error))
        return otherwise

    def _write(self, call: Callable[[Store], T], otherwise: T) -> T:
        result = self._read(call, otherwise)
        if self.error:
            self._held.append(call)
        return result
