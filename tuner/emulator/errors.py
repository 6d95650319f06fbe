"""The one error that the emulator raises."""

from tuner.kernels.errors import TunerError


class EmulationError(TunerError, RuntimeError):
    """A kernel broke a rule of the GPU, or used an operation that is not emulated."""
