"""One problem's trials, by config."""

import math
from collections.abc import Iterable

from tuner.db.records import Trial


class Standings:
    """A config that has ever failed stays failed. A duplicate shares its original's fate."""

    def __init__(self, trials: Iterable[Trial] = ()) -> None:
        self.trials: dict[str, Trial] = {}
        self._by_code: dict[str, str] = {}
        for trial in trials:
            self.add(trial)

    def __len__(self) -> int:
        return sum(trial.failure != "duplicate" for trial in self.trials.values())

    def add(self, trial: Trial) -> None:
        # Two processes on one problem may each call the other's original a duplicate.
        earlier = self.trials.get(trial.config)
        if earlier is None or _weight(trial) > _weight(earlier):
            self.trials[trial.config] = trial
        if trial.code_hash and trial.failure != "duplicate":
            self._by_code.setdefault(trial.code_hash, trial.config)

    def original(self, code_hash: str) -> str | None:
        """The config that was tried with this machine code and launch."""
        return self._by_code.get(code_hash)

    def time_us(self, config: str) -> float:
        """Infinite for a failure."""
        trial = self.trials[config]
        if trial.failure == "duplicate":
            trial = self.trials[self.original(trial.code_hash) or config]
        return math.inf if trial.time_us is None else trial.time_us

    def has_failed(self, config: str) -> bool:
        return config in self.trials and self.time_us(config) == math.inf

    def fastest(self) -> list[str]:
        """The configs with a time of their own, best first."""
        return sorted((x for x in self.trials if not self.trials[x].failure), key=self.time_us)


def _weight(trial: Trial) -> int:
    return {"duplicate": 0, None: 1}.get(trial.failure, 2)
