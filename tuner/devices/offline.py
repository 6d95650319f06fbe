"""The device for a GPU that isn't here: real compiles, modelled times, an emulated check."""

from collections.abc import Iterator, Sequence
from functools import partial

from tuner.db.records import Basis, Finalist
from tuner.devices.compiling import Compiled, Compilers
from tuner.devices.device import Device, Finals, Outcome
from tuner.devices.emulation import EMULATION_S, Emulation
from tuner.devices.rejection import Rejection
from tuner.devices.workers import Pool, usable_cores
from tuner.kernels.config import Config
from tuner.kernels.families import AnyKernelConfig
from tuner.kernels.problem import Problem
from tuner.kernels.target import Target


class OfflineDevice(Device):
    basis: Basis = "estimated"

    def __init__(self, target: Target) -> None:
        self.target, self.width = target, usable_cores()
        self._compilers = Compilers(target, self.width)
        self._emulator = Pool(partial(Emulation, target))

    def prepare(self, problem: Problem, configs: Sequence[Config]) -> None:
        for config in configs:
            self._compilers.submit(problem, config)

    def run(
        self, problem: Problem, configs: Sequence[Config], best_us: float | None
    ) -> Iterator[Outcome]:
        # In order, so that a seed fixes the whole sweep.
        for each in self._compilers.distinct(problem, configs, in_order=True):
            if isinstance(each, Outcome):
                yield each
            else:
                yield Outcome(each.config, self._time_us(problem, each), code_hash=each.code_hash)

    def finals(self, problem: Problem, configs: Sequence[Config]) -> Finals:
        rejected = []
        for config in configs:
            try:
                compiled = self._compilers.submit(problem, config).result()
                small = compiled.config.miniature(problem)
                self._emulator.submit(Emulation.check, small, config, seconds=EMULATION_S).result()
            except Rejection as rejection:
                rejected.append(rejection.outcome(config))
            else:
                return Finals([Finalist(str(config), self._time_us(problem, compiled))], rejected)
        return Finals([], rejected)

    def close(self) -> None:
        self._compilers.close()
        self._emulator.close()

    def _time_us(self, problem: Problem, compiled: Compiled) -> float:
        config: AnyKernelConfig = compiled.config
        return config.estimate_us(problem, self.target, compiled.resources)
