import math

import pytest
import torch

from tests.emulator.harness import launch
from tuner.emulator import EmulationError
from tuner.kernels.common.language import (
    async_copy,
    compile_time,
    cp_async,
    gl,
    gluon_jit,
    hopper,
    mbarrier,
    tma,
    tma_load,
    tma_store,
)


@compile_time
def byte_count(shape):
    return 4 * math.prod(shape)


@gluon_jit
def relay(source, target, start, end, fault: gl.constexpr = ""):
    """Moves one box from `start` in the source to `end` in the target."""
    tile = gl.allocate_shared_memory(source.dtype, source.block_shape, None)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    if fault != "no init":
        mbarrier.init(full, count=1 + (fault == "count"))
    if fault != "unfenced init":
        hopper.fence_async_shared()
    mbarrier.expect(full, byte_count(tile.shape) + 16 * (fault == "bytes"))
    if fault == "unfenced read":
        tile.load(None)
    tma_load(source, start, full, tile)
    if fault == "second arrival":
        mbarrier.arrive(full)
    mbarrier.wait(full, fault == "phase", pred=fault != "no wait")
    if fault == "unfenced write":
        tile.store(tile.load(None))
    tma_store(target, end, tile)
    if fault == "overwrite":
        tile.index(0).store(tile.index(1).load(None))
    tma.store_wait(fault == "store left in flight")


def test_tma_fills_with_zeros_beyond_each_edge():
    source, target = torch.rand(2, 3, 8), torch.ones(4, 4, 16)
    launch(relay, source, target, (-1, 1, -4), (0, 0, 0), box=(4, 4, 16))
    assert torch.equal(target, torch.nn.functional.pad(source[:, 1:], (4, 4, 0, 2, 1, 1)))


def test_a_tma_store_is_clipped_to_the_view():
    source, whole = torch.rand(4, 8), torch.zeros(8, 16)
    launch(relay, source, whole[:4, :8], (0, 0), (1, 4), box=(4, 8))
    assert torch.equal(whole[1:4, 4:8], source[:3, :4])
    assert whole.count_nonzero() == 12


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("no init", "before init"),
        ("unfenced init", "TMA load follows an mbarrier's init with no proxy fence"),
        ("count", "deadlock.* 1 arrivals and 0 bytes"),
        ("bytes", "deadlock.* 0 arrivals and 16 bytes"),
        ("second arrival", "more than its 1 arrivals"),
        ("phase", "TMA store races with a TMA load"),
        ("no wait", "TMA store races with a TMA load"),
        ("unfenced read", "TMA load follows a load .* no proxy fence"),
        ("unfenced write", "TMA store follows a store .* no proxy fence"),
        ("overwrite", "a store to shared memory races with a TMA store"),
        ("store left in flight", "ends without waiting for a TMA store"),
    ],
)
def test_misused_tma_raises(fault, complaint):
    with pytest.raises(EmulationError, match=complaint):
        launch(relay, torch.ones(4, 8), torch.ones(4, 8), (0, 0), (0, 0), fault, box=(4, 8))


@pytest.mark.parametrize(
    ("target", "end", "complaint"),
    [
        (torch.ones(4, 9), (0, 0), "rows of arg1 aligned"),
        (torch.ones(4, 12)[:, 1:9], (0, 0), "rows of arg1 aligned"),
        (torch.ones(4, 16)[:, ::2], (0, 0), "rows of arg1 aligned"),
        (torch.ones(4, 8), (0, 1), "box of arg1 is not aligned"),
        (torch.ones(4, 8), (-1, 0), "negative coordinate"),
        (torch.ones(4, 8)[:, :7], (0, 0), "past a row"),
    ],
)
def test_what_the_copy_engine_cannot_do_raises(target, end, complaint):
    with pytest.raises(EmulationError, match=complaint):
        launch(relay, torch.ones(4, 8), target, (0, 0), end, box=(4, 8))


@gluon_jit
def square(x, out, fault: gl.constexpr = "", start: gl.constexpr = 0, bound: gl.constexpr = 64):
    offsets = gl.arange(0, 8)[:, None] * 8 + gl.arange(0, 8)[None, :]
    tile = gl.allocate_shared_memory(gl.float16, [8, 8], None)
    if fault != "no copy":
        cp_async(tile, x + start + offsets, offsets < bound)
    if fault != "no commit":
        async_copy.commit_group()
    if fault == "early fence":
        hopper.fence_async_shared()
    async_copy.wait_group(fault == "copy left in flight")
    if fault != "early fence":
        hopper.fence_async_shared()
    sums = gl.full([8, 8], 7.0, gl.float32, None)
    sums = hopper.warpgroup_mma(tile, tile.permute((1, 0)), sums, use_acc=False, is_async=True)
    if fault == "overwrite":
        cp_async(tile, x + offsets)
    gl.store(out + offsets, hopper.warpgroup_mma_wait(fault == "wgmma left in flight", [sums]))


def test_cp_async_fills_with_zeros_where_it_is_masked():
    x, out = torch.arange(64.0).view(8, 8), torch.ones(8, 8)
    launch(square, x[:5].half(), out, "", 0, 40)
    x[5:] = 0
    assert torch.equal(out, x @ x.T)


def test_shared_memory_starts_as_nan():
    out = torch.ones(8, 8)
    launch(square, torch.ones(64).half(), out, "no copy")
    assert out.isnan().all()


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["no commit"], "wgmma races with a cp.async"),
        (["copy left in flight"], "wgmma races with a cp.async"),
        (["early fence"], "wgmma follows a cp.async with no proxy fence"),
        (["overwrite"], "cp.async races with a wgmma"),
        (["wgmma left in flight"], "accumulator is read"),
        (["", 1], "aligned runs"),
        (["", 0, 63], "aligned runs"),
    ],
)
def test_misused_cp_async_or_wgmma_raises(args, complaint):
    with pytest.raises(EmulationError, match=complaint):
        launch(square, torch.ones(80).half(), torch.ones(8, 8), *args)


@gluon_jit
def arrive_at(index, pred):
    barriers = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    mbarrier.init(barriers.index(1), count=1)
    mbarrier.arrive(barriers.index(index), pred=pred)


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_outside_shared_memory_raises_only_if_it_is_used(index):
    launch(arrive_at, index, False)
    with pytest.raises(EmulationError, match="out of bounds in shared memory"):
        launch(arrive_at, index, True)
