"""One problem's search, by ask and tell."""

from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.trial import create_trial

from tuner.kernels.config import Config
from tuner.search.sampler import POSITION, Exhaustive, Random, SpaceSampler, Tpe
from tuner.search.space import Experience, Space
from tuner.search.surrogate import Surrogate

optuna.logging.set_verbosity(optuna.logging.WARNING)

BASELINES: dict[str, type[SpaceSampler]] = {"tpe": Tpe, "random": Random, "exhaustive": Exhaustive}


class Search:
    """Proposes each config of a space at most once. A failure's time is infinite."""

    def __init__(
        self,
        space: Space,
        strategy: str,
        seed: int,
        tried: Experience,
        related: Sequence[Experience] = (),
    ) -> None:
        self._space = space
        baseline = BASELINES.get(strategy)
        sampler = baseline(space, seed) if baseline else Surrogate(space, seed, related)
        # In memory, and rebuilt from the store: Optuna's own storage costs ten times as much.
        self._study = optuna.create_study(sampler=sampler)
        self._range: dict[str, BaseDistribution] = {POSITION: IntDistribution(0, len(space) - 1)}
        self._pending: dict[Config, optuna.Trial] = {}
        known = {space.positions[config]: time_us for config, time_us in tried.items()}
        self._study.add_trials(
            create_trial(params={POSITION: position}, distributions=self._range, value=time_us)
            for position, time_us in known.items()
        )
        if baseline and space.estimates_us is not None:
            inferred = int(space.estimates_us.argmin())
            if inferred not in known:
                self._study.enqueue_trial({POSITION: inferred})

    def ask(self) -> Config:
        trial = self._study.ask(self._range)
        config: Config = self._space.configs[trial.params[POSITION]]
        self._pending[config] = trial
        return config

    def tell(self, config: Config, time_us: float) -> None:
        self._study.tell(self._pending.pop(config), time_us)
