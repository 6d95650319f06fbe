"""The default sampler: a model of the trials so far ranks the untried configs."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import ExtraTreesRegressor

from tuner.search.sampler import History, SpaceSampler
from tuner.search.space import Experience, Space


class Surrogate(SpaceSampler):
    def __init__(self, space: Space, seed: int, related: Sequence[Experience]) -> None:
        super().__init__(space, seed)
        self._fitted = 0
        self._scores = np.random.default_rng(seed).random(len(space))
        if space.estimates_us is not None:
            self._scores = space.estimates_us

    def choose(self, history: History) -> int:
        if len(history.finished) >= max(8, self._fitted + 4):
            self._fitted = len(history.finished)
            columns = [axis.codes for axis in self.space.axes]
            if self.space.estimates_us is not None:
                columns.append(rankdata(self.space.estimates_us))
            features = np.column_stack(columns).astype(np.float32)
            forest = ExtraTreesRegressor(24, random_state=self.seed)
            forest.fit(features[history.finished], rankdata(history.times_us))
            votes = np.array([tree.predict(features) for tree in forest.estimators_])
            self._scores = votes.mean(0) - votes.std(0)
        return self.best_untried(self._scores, history)
