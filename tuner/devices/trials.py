"""What the GPU worker does: check, time, and race the finalists."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tuner.db.records import Finalist
from tuner.devices import timing
from tuner.devices.calls import user_call
from tuner.devices.exact import Tensors
from tuner.devices.gpu import Gpu, enough_memory
from tuner.devices.reference import Reference
from tuner.devices.rejection import DoesNotFit, WrongResult
from tuner.devices.statistics import StoppingRule, interleave, median_interval, without_drift
from tuner.kernels.config import Config, KernelConfig
from tuner.kernels.errors import TunerError, Unavailable
from tuner.kernels.families import AnyKernelConfig
from tuner.kernels.matmul import Matmul
from tuner.kernels.problem import TensorProblem
from tuner.runtime.twins import torch_settings, twin

FINALS = StoppingRule(precision=0.005, max_rounds=40, max_seconds=1)


class Trials:
    """Keeps one problem's operands and reference on the GPU, for all of its trials."""

    def __init__(self, open_gpu: Callable[[], Gpu]) -> None:
        self._gpu = open_gpu()
        self._loaded: Reference | None = None
        self._copies: list[Tensors] = []
        Reference(Matmul(64, 64, 64), self._gpu.device)  # Loads libraries before any deadline runs.

    def load(self, problem: TensorProblem) -> None:
        """A job of its own, so that no config is blamed for a problem that is too large."""
        if self._loaded and self._loaded.problem == problem:
            return
        self._unload()
        with enough_memory(problem):
            reference = Reference(problem, self._gpu.device)
            self._copies = timing.rotation(reference.buffers, self._gpu.target)
            self._gpu.synchronize()
        self._loaded = reference

    def time(self, config: AnyKernelConfig, best_us: float | None) -> float:
        self._gpu.drop_graphs()
        launch = self._launcher(self._reference.problem, config)
        with self._distrust():
            self._reference.verify(launch)
        return timing.trial_us(self._gpu, [partial(launch, x) for x in self._copies], best_us)

    def vet(self, config: Config) -> float | None:
        """Verify a finalist, also as the race will run it. Returns its host time."""
        reference = self._reference
        problem, tensors = reference.problem, reference.tensors
        with torch_settings(problem), self._distrust(), enough_memory(problem):
            calls = self._calls(config)
            sample = timing.sampler(self._gpu, calls, timing.rough_us(self._gpu, calls))
            if not isinstance(config, KernelConfig):
                return timing.host_us(self._gpu, calls[0], sample())
            reference.verify_twice(lambda _: calls[0]())
            reference.verify(lambda _: sample())
            try:
                return timing.host_us(self._gpu, user_call(problem, tensors, str(config)), sample())
            except TunerError:  # A real call would pose these operands as another problem.
                return None

    def race(self, configs: Sequence[Config]) -> list[Finalist]:
        with torch_settings(self._reference.problem):
            samplers = [timing.calibrated_sampler(self._gpu, self._calls(x)) for x in configs]
        timings = without_drift(interleave(samplers, FINALS, self._gpu.seconds))
        return [
            Finalist(str(config), interval.median, interval.noise)
            for config, interval in zip(configs, map(median_interval, timings), strict=True)
        ]

    def check(self, problem: TensorProblem, config: AnyKernelConfig) -> None:
        """On operands of its own, with no timing."""
        try:
            with enough_memory(problem):
                launch = self._launcher(problem, config)
                Reference(problem, self._gpu.device).verify_twice(launch)
        finally:
            self._unload()

    @property
    def _reference(self) -> Reference:
        assert self._loaded
        return self._loaded

    def _calls(self, config: Config) -> timing.Calls:
        problem = self._reference.problem
        if not isinstance(config, KernelConfig):
            return [twin(problem, tensors) for tensors in self._copies]
        launch = self._launcher(problem, config)
        return [partial(launch, tensors) for tensors in self._copies]

    def _launcher(
        self, problem: TensorProblem, config: AnyKernelConfig
    ) -> Callable[[Tensors], object]:
        try:
            return self._gpu.load(config.plan(problem, self._gpu.target, problem.operands()))
        except Unavailable as error:
            raise DoesNotFit(str(error)) from None

    @contextlib.contextmanager
    def _distrust(self) -> Iterator[None]:
        """A wrong kernel may have written anywhere, the reference included."""
        try:
            yield
        except WrongResult:
            self._unload()
            raise

    def _unload(self) -> None:
        self._loaded, self._copies = None, []
        self._gpu.release_memory()
