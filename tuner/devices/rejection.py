"""The ways in which a config fails. Each costs that config's trial and nothing more."""

from typing import ClassVar

from tuner.db.records import Failure
from tuner.devices.device import Outcome
from tuner.kernels.config import Config
from tuner.kernels.errors import Unavailable

MAX_DETAIL = 400


class Rejection(Exception):
    failure: ClassVar[Failure]

    def outcome(self, config: Config, code_hash: str = "") -> Outcome:
        return Outcome(config, None, self.failure, str(self), code_hash)


class CompileFailed(Rejection):
    failure = "compile"


class DoesNotFit(Rejection):
    failure = "resources"


class WrongResult(Rejection):
    failure = "wrong"


class Crashed(Rejection):
    failure = "crash"


class TimedOut(Rejection):
    failure = "timeout"


class Duplicate(Rejection):
    failure = "duplicate"


class OutOfMemory(Unavailable):
    """The problem's fault, or that of whoever else is using the GPU, and so no rejection."""


def summary(error: BaseException) -> str:
    """The first cause, on one line. Triton wraps it once for each function that it was inside."""
    while error.__cause__:
        error = error.__cause__
    message = getattr(error, "error_message", None) or str(error)
    return " ".join(f"{type(error).__name__}: {message}".split())[:MAX_DETAIL]
