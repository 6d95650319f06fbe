"""Barriers in shared memory that count arrivals, bytes and phases."""

from typing import Any

from tuner.emulator.errors import EmulationError
from tuner.emulator.program import Knowledge, running
from tuner.emulator.shared import Access, Shared
from tuner.emulator.source import emulates
from tuner.kernels.common.language import mbarrier


class MBarrier:
    """Copies land as late as they can: a phase that has any stays open until it is waited for."""

    def __init__(self, count: int) -> None:
        self.count = self.missing_arrivals = count
        self.phase = self.missing_bytes = 0
        self.copies = 0  # The events that this phase tracks.
        self.arrived = Knowledge()
        self.released = Knowledge()  # By the phases that are complete.

    def arrive(self, count: int) -> None:
        if count > self.missing_arrivals:
            raise EmulationError(f"an mbarrier gets more than its {self.count} arrivals in a phase")
        self.missing_arrivals -= count
        self.arrived.learn(running().knows)
        if not self.copies:
            self.try_to_complete()

    def try_to_complete(self) -> None:
        if self.missing_arrivals == self.missing_bytes == 0:
            self.released.learn(self.arrived)
            self.released.finished |= self.copies
            self.phase, self.missing_arrivals, self.copies = self.phase + 1, self.count, 0

    def has_passed(self, parity: int) -> bool:
        if self.phase % 2 == parity:
            self.try_to_complete()
        return self.phase % 2 != parity


def mbarrier_in(buffer: Shared) -> MBarrier:
    if buffer.mbarrier is None:
        raise EmulationError("an mbarrier is used before init")
    return buffer.mbarrier


@emulates(mbarrier.init)
def init(buffer: Shared, count: int) -> None:
    running().knows.finished |= buffer.begin(Access("an mbarrier's init", writes=True))
    buffer.mbarrier = MBarrier(count)


@emulates(mbarrier.arrive)
def arrive(buffer: Shared, *, count: int = 1, pred: Any = True) -> None:
    if pred:
        mbarrier_in(buffer).arrive(count)
        running().pause()


@emulates(mbarrier.expect)
def expect(buffer: Shared, nbytes: int, pred: Any = True) -> None:
    if pred:
        mbarrier_in(buffer).missing_bytes += nbytes
        arrive(buffer)


@emulates(mbarrier.wait)
def wait(buffer: Shared, phase: Any, pred: Any = True, deps: Any = ()) -> None:
    if not pred:
        return
    partition, barrier, parity = running(), mbarrier_in(buffer), int(phase)
    if parity not in (0, 1):
        raise EmulationError(f"the phase of an mbarrier wait must be 0 or 1, not {parity}")
    if not partition.pause(until=lambda: barrier.has_passed(parity)):
        raise EmulationError(
            f"deadlock: phase {barrier.phase} of an mbarrier still lacks "
            f"{barrier.missing_arrivals} arrivals and {barrier.missing_bytes} bytes"
        )
    if buffer.data.size < partition.program.blocks:  # They share it, and only the first waits.
        partition.knows.in_all_blocks |= barrier.released.finished
    else:
        partition.knows.learn(barrier.released)
