"""The `store` axis: how finished sums get to global memory.

They pass through shared memory, which turns the tensor cores' scattered layout into whole rows. A
tile that goes out in slices needs less of it, which can leave room for one more stage.
"""

from tuner.kernels.common.language import (
    Argument,
    Shared,
    Tensor,
    Tuple,
    barrier,
    gl,
    gluon_jit,
    hopper,
    tma,
    tma_store,
)
from tuner.kernels.common.strided import store
from tuner.kernels.staged.loaders import CYCLIC, TMA, as_box
from tuner.kernels.staged.walk import Position, box_indices, corner_at

STORES = {"direct": CYCLIC, "tma": TMA}


@gluon_jit
def slice_columns(tile: Tensor, slices: gl.constexpr) -> Tuple:
    if slices == 1:
        return (tile,)
    else:
        halves = tile.reshape([tile.shape[0], 2, tile.shape[1] // 2]).permute((0, 2, 1))
        left, right = gl.split(halves)
        return slice_columns(left, slices // 2) + slice_columns(right, slices // 2)


@gluon_jit
def write_tile(
    tile: Tensor, out: Argument, position: Position, buffers: Shared, spec: gl.constexpr
) -> None:
    """A TMA store is left in flight, to overlap the next item."""
    transfer: gl.constexpr = spec.out
    walk: gl.constexpr = transfer.walk
    last: gl.constexpr = len(walk.axes) - 1
    origin = corner_at(position, walk)
    slices = slice_columns(tile.to(buffers.dtype), spec.slices)
    for index in gl.static_range(len(slices)):
        buffer = buffers.index(index % spec.slice_buffers)
        corner = origin[:last] + (origin[last] + index * walk.tile[1],)  # noqa: RUF005
        if transfer.transport == "tma":
            tma.store_wait(spec.slice_buffers - 1)
            barrier()  # One thread waited, for them all.
            buffer.store(slices[index])
            hopper.fence_async_shared()
            barrier()
            tma_store(out, corner, as_box(buffer, walk))
        else:
            write_rows(slices[index], out, corner, buffer, transfer)


@gluon_jit
def write_rows(
    values: Tensor, out: Argument, corner: Tuple, buffer: Shared, transfer: gl.constexpr
) -> None:
    layout: gl.constexpr = transfer.thread_layout(gl.num_warps())
    buffer.store(values)
    barrier()
    store(out, box_indices(corner, gl.constexpr(transfer.walk), layout), buffer.load(layout))


@gluon_jit
def finish_writing(spec: gl.constexpr) -> None:
    if spec.out.transport == "tma":
        tma.store_wait(0)  # Shared memory must outlive the copies that read it.
