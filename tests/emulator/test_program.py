from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.emulator.harness import launch
from tuner.emulator import EmulationError
from tuner.kernels.common.language import await_inputs, gl, gluon_jit, hopper, mbarrier

SEEDS = range(8)


@gluon_jit
def writer(half, full, out, fences: gl.constexpr):
    half.store(gl.full(half.shape, gl.num_warps(), gl.float16, None))
    gl.store(out + 64, gl.num_warps())
    if fences == "writer":
        hopper.fence_async_shared()
    mbarrier.arrive(full)


@gluon_jit
def reader(tile, full, out, fences: gl.constexpr, phase: gl.constexpr):
    if fences == "reader, too soon":
        hopper.fence_async_shared()
    mbarrier.wait(full, phase)
    if fences == "reader":
        hopper.fence_async_shared()
    sums = hopper.warpgroup_mma(tile, tile, gl.full([8, 8], 0, gl.float32, None))
    gl.store(out + gl.arange(0, 64).reshape(8, 8), sums)


@gluon_jit
def handoff(out, fences: gl.constexpr, count: gl.constexpr, phase: gl.constexpr):
    """Two partitions each fill half a tile with their number of warps, and a third squares it."""
    halves = gl.allocate_shared_memory(gl.float16, [2, 4, 8], None)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, count=count)
    await_inputs(True)
    gl.warp_specialize(
        [
            (reader, (halves.reshape([8, 8]), full, out, fences, phase)),
            (writer, (halves.index(0), full, out, fences)),
            (writer, (halves.index(1), full, out, fences)),
        ],
        [1, 2],
        [24, 24],
    )


def hand_off(seed, fences="writer", count=2, phase=0):
    """The square, and the warps of the writer that ran last."""
    out = torch.zeros(65)
    launch(handoff, out, fences, count, phase, early=True, seed=seed)
    return out[:64].tolist(), out[64].item()


@pytest.mark.parametrize("fences", ["writer", "reader"])
def test_the_fence_may_be_on_either_side_of_the_mbarrier(fences):
    for seed in SEEDS:
        assert hand_off(seed, fences)[0] == [12] * 32 + [24] * 32


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"fences": "nobody"}, "no proxy fence"),
        ({"fences": "reader, too soon"}, "no proxy fence"),
        ({"count": 1}, "races with|deadlock"),
        ({"count": 3}, r"deadlock.* 1 arrivals .* of reader \(test_program.py"),
        ({"phase": 1}, "races with|deadlock"),
    ],
)
def test_a_faulty_handoff_raises_whichever_way_the_turns_fall(fault, complaint):
    for seed in SEEDS:
        with pytest.raises(EmulationError, match=complaint):
            hand_off(seed, **fault)


def test_the_seed_alone_decides_the_turns_in_any_thread():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(hand_off, SEEDS))
    assert found == [hand_off(seed) for seed in SEEDS]
    assert {last for _, last in found} == {1, 2}
