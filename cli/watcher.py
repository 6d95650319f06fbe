"""Follows a sweep's events: shows them, and keeps what a Ctrl-C will have to report."""

from tuner.cli import output
from tuner.cli.progress import Meter
from tuner.devices.device import Device
from tuner.reports.figures import counted, micros
from tuner.runtime.result import Result
from tuner.sweep import Decided, Event, Skipped, Started, StoreFailed, Tried, Verifying


class Watcher:
    def __init__(self, meter: Meter, device: Device) -> None:
        self.results: dict[str, Result] = {}
        self.trials = 0
        self.store_failed = False
        self._meter, self._device, self._begun = meter, device, False

    def __call__(self, event: Event) -> None:
        meter = self._meter
        match event:
            case Started(problem, configs, trials):
                self._begin()
                stored = f", {counted(trials, 'trial')} stored" * bool(trials)
                meter.status(problem, "compiling")
                meter.log(f"{problem}: {counted(configs, 'config')}{stored}")
            case Tried(trial, trials, best_us):
                self.trials += trial.failure != "duplicate"
                progress = f"trial {trials}, best {self._time(best_us)}"
                meter.status(trial.problem, progress)
                if trial.time_us and trial.time_us == best_us:
                    meter.log(f"{trial.problem}: {progress}: {trial.config}")
                elif trial.failure not in (None, "duplicate"):
                    meter.log(f"{trial.problem}: {trial.config}: {trial.failure}: {trial.detail}")
            case Verifying(problem):
                meter.status(problem, "verifying the best")
            case Decided(result):
                if result.problem not in self.results:
                    meter.advance()
                self.results[result.problem] = result
                meter.log(f"{result.problem}: chose {result.config}, {self._time(result.time_us)}")
            case Skipped():
                meter.advance()
            case StoreFailed(error):
                self.store_failed = True
                output.warn(f"the sweep goes on in memory, since the store failed: {error}")

    def _begin(self) -> None:
        """Not said before the first problem opens, so that bad input gets one line alone."""
        if not self._begun and self._device.basis == "estimated":
            output.note_estimates(self._device.target.name)
        self._begun = True

    def _time(self, time_us: float | None) -> str:
        return f"{micros(time_us, self._device.basis)} µs" if time_us else "no time"
