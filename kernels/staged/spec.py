"""The constants that a staged kernel is compiled for."""

from dataclasses import dataclass
from typing import Any

from tuner.kernels.staged.loaders import Transfer
from tuner.kernels.staged.tiles.base import TileMatmul


@dataclass(frozen=True)
class Roles:
    """How a block's warps share the work, and the registers of each thread."""

    specialized: bool
    consumers: int  # Groups of warps that multiply. Two take turns, an item each.
    consumer_registers: int
    loader_warps: int
    loader_registers: int
    launch_registers: int  # What all threads start with, before the loader gives some away.


@dataclass(frozen=True)
class Spec:
    lhs: Transfer
    rhs: Transfer
    out: Transfer  # Its box is one slice of the tile.
    element_types: tuple[Any, ...]  # Of those three.
    tile: TileMatmul
    swap: bool
    stages: int
    slices: int
    slice_buffers: int
    roles: Roles
    tma_bytes: int  # For each stage.
    batches: int
    parts: int
    column_tiles: int
    steps: int  # For each item.
    order: str
    early: bool

    @property
    def paired(self) -> bool:
        """A program is a cluster of two blocks."""
        return self.out.walk.paired

    @property
    def uses_async(self) -> bool:
        return "async" in (self.lhs.transport, self.rhs.transport)

    @property
    def uses_threads(self) -> bool:
        """Threads, not the copy engine alone, write to the stages."""
        return (self.lhs.transport, self.rhs.transport) != ("tma", "tma")

    @property
    def full_arrivals(self) -> int:
        """One for TMA's byte count, and one for the threads of a loader partition."""
        return (self.tma_bytes > 0) + (self.roles.specialized and self.uses_threads)

    @property
    def lead(self) -> int:
        """How many steps an unspecialized block loads ahead of its multiply."""
        return self.stages - self.tile.in_flight
