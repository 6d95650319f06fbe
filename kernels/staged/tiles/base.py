"""What the main loop asks of a tile matmul."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from tuner.kernels.common.language import Layout, Shared, Tensor, gluon_jit
from tuner.kernels.errors import InvalidConfig
from tuner.kernels.staged.tiling import Tiling
from tuner.kernels.target import Target


@gluon_jit
def unchanged(sums: Tensor) -> Tensor:
    return sums


@dataclass(frozen=True)
class TileMatmul(ABC):
    """Adds `[rows, depth] @ [depth, columns]`, from shared memory, to fp32 sums in registers.

    On the device an item runs `begin`, then `multiply` and `settle` for each step, then `end`.
    """

    name: ClassVar[str]
    in_flight: ClassVar[int] = 0  # Stages that are still being read when `multiply` returns.

    rows: int
    columns: int
    depth: int
    warps: int
    dtype: str
    cluster: int = 1  # Blocks that each have so many rows, and the same rhs.

    @classmethod
    def for_dtype(cls, dtype: str) -> "type[TileMatmul]":
        return cls

    @abstractmethod
    def validate(self, tiling: Tiling, target: Target) -> None: ...

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Of the sums that `begin` takes and `end` gives."""

    @property
    @abstractmethod
    def registers(self) -> int:
        """For each thread's sums and operands."""

    @property
    def instruction_registers(self) -> int:
        """For its widest instruction. ptxas wants them from the launch, not only when it runs."""
        return 0

    @property
    def wants_tf32_stages(self) -> bool:
        """Its operands never pass through registers, so the loader has to round them."""
        return False

    @property
    def slice_width(self) -> int:
        """The fewest columns that can be cut from the sums without moving any between threads."""
        return self.columns

    @abstractmethod
    def cycles(self, target: Target) -> float:
        """For which one step keeps an SM busy."""

    @property
    def sums_per_thread(self) -> int:
        return self.rows * self.columns // (32 * self.warps)

    def require(self, holds: bool, need: str) -> None:
        if not holds:
            raise InvalidConfig(f"tile={self.name} needs {need}.")

    begin = settle = end = staticmethod(unchanged)

    @staticmethod
    @abstractmethod
    def multiply(lhs: Shared, rhs: Shared, sums: Tensor) -> Tensor: ...
