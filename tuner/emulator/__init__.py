"""Runs the kernels' own source on NumPy, and raises on what a GPU might get away with.

It can't see layouts and swizzles, races inside a partition or between programs, or miscompiles.
"""

from tuner.emulator.errors import EmulationError
from tuner.emulator.launch import run_plan

__all__ = ["EmulationError", "run_plan"]
