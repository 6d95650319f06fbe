"""Tuned GPU matmul and convolution for PyTorch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tuner.custom import autotune, tuning
    from tuner.kernels.errors import InvalidConfig, TunerError, Unavailable
    from tuner.runtime.capturing import capture
    from tuner.runtime.functional import conv2d, linear, matmul, scaled_mm
    from tuner.runtime.layers import optimize, restore
    from tuner.runtime.lookup import choices, lookup
    from tuner.runtime.result import Result
    from tuner.runtime.state import configure, emulate, reload
    from tuner.runtime.usage import stats
    from tuner.runtime.warming import warmup
    from tuner.sweep import tune

__all__ = [
    "InvalidConfig",
    "Result",
    "TunerError",
    "Unavailable",
    "autotune",
    "capture",
    "choices",
    "configure",
    "conv2d",
    "emulate",
    "linear",
    "lookup",
    "matmul",
    "optimize",
    "reload",
    "restore",
    "scaled_mm",
    "stats",
    "tune",
    "tuning",
    "warmup",
]

# Each is imported on first use, so that `import tuner` loads neither torch nor Optuna.
_HOMES = {
    "custom": ("autotune", "tuning"),
    "kernels.errors": ("InvalidConfig", "TunerError", "Unavailable"),
    "runtime.capturing": ("capture",),
    "runtime.functional": ("conv2d", "linear", "matmul", "scaled_mm"),
    "runtime.layers": ("optimize", "restore"),
    "runtime.lookup": ("choices", "lookup"),
    "runtime.result": ("Result",),
    "runtime.state": ("configure", "emulate", "reload"),
    "runtime.usage": ("stats",),
    "runtime.warming": ("warmup",),
    "sweep": ("tune",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"tuner.{home}"), name)
            return value
    raise AttributeError(f"module 'tuner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
