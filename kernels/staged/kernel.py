"""The one main loop: schedule, loader, tile matmul, epilogue.

The grid is persistent. Block `b` takes the items `b`, `b + blocks` and so on, and its loads run
ahead of its multiplies across their boundaries.
"""

from typing import Any, NamedTuple

from tuner.kernels.common.epilogue import Epilogue, finish
from tuner.kernels.common.language import (
    Argument,
    Shared,
    Tensor,
    Tuple,
    async_copy,
    await_inputs,
    barrier,
    gl,
    gluon_jit,
    hopper,
    mbarrier,
)
from tuner.kernels.common.order import tile_at
from tuner.kernels.common.strided import Strided, load
from tuner.kernels.staged.ring import (
    Ring,
    acquire,
    allocate_barriers,
    allocate_ring,
    allocate_tiles,
    fill,
    release,
)
from tuner.kernels.staged.walk import Position
from tuner.kernels.staged.writer import finish_writing, write_tile


class Work(NamedTuple):
    items: Any
    row_tiles: Any


class Output(NamedTuple):
    tensor: Any
    first_term: Any  # A bias that the sums start from.
    epilogue: Any


@gluon_jit
def locate(item: Tensor, work: Work, spec: gl.constexpr) -> Position:
    """The first step of an item."""
    slab, tile = 0, item
    if spec.batches * spec.parts > 1:
        tiles = work.row_tiles * spec.column_tiles
        slab, tile = item // tiles, item % tiles
    row, column = tile_at(tile, work.row_tiles, spec.column_tiles, spec)
    part = slab % spec.parts
    return Position(slab // spec.parts, part, row, column, part * spec.steps)


@gluon_jit
def advance(position: Position, steps: Tensor) -> Position:
    batch, part, row, column, step = position
    return Position(batch, part, row, column, step + steps)


@gluon_jit
def load_all(ring: Ring, inputs: Tuple, work: Work, spec: gl.constexpr) -> None:
    """The loader partition of a specialized block."""
    await_inputs(spec.early)
    count = 0
    for item in range(gl.program_id(0), work.items, gl.num_programs(0)):
        position = locate(item, work, spec)
        for step in range(spec.steps):
            fill(ring, count, inputs, advance(position, step), spec)
            count += 1


@gluon_jit
def load_ahead(
    ring: Ring, count: Tensor, start: Position, inputs: Tuple, work: Work, spec: gl.constexpr
) -> Position:
    """One load of an unspecialized block. `start` is that of the item that it has reached."""
    item, step = gl.program_id(0) + count // spec.steps * gl.num_programs(0), count % spec.steps
    if item < work.items:
        if step == 0:
            start = locate(item, work, spec)
        fill(ring, count, inputs, advance(start, step), spec)
    if spec.uses_async:
        async_copy.commit_group()  # Even an empty one, since `acquire` counts groups.
    return start


@gluon_jit
def tile_indices(position: Position, sums: Tensor) -> tuple[Tensor, Tensor]:
    layout: gl.constexpr = sums.type.layout
    row = gl.arange(0, sums.shape[0], gl.SliceLayout(1, layout))[:, None]
    column = gl.arange(0, sums.shape[1], gl.SliceLayout(0, layout))[None, :]
    return position.row * sums.shape[0] + row, position.column * sums.shape[1] + column


@gluon_jit
def first_sums(position: Position, bias: Strided, spec: gl.constexpr) -> Tensor:
    tile: gl.constexpr = spec.tile
    sums = gl.full([tile.rows, tile.columns], 0.0, gl.float32, tile.layout)
    if bias.base is not None:
        across: gl.constexpr = 1 if spec.swap else 0  # The axis that the bias is repeated along.
        width: gl.constexpr = sums.shape[1 - across]
        column = position.column * width + gl.arange(0, width, gl.SliceLayout(across, tile.layout))
        sums += gl.expand_dims(load(bias, (position.batch, column)).to(gl.float32), across)
    return sums


@gluon_jit
def multiply_all(
    ring: Ring,
    inputs: Tuple,
    output: Output,
    buffers: Shared,
    turns: Shared,
    work: Work,
    consumer: gl.constexpr,
    spec: gl.constexpr,
) -> None:
    """One consumer's items. With two, one's epilogue hides behind the other's multiplies."""
    tile: gl.constexpr = spec.tile
    consumers: gl.constexpr = spec.roles.consumers
    first = gl.program_id(0) + consumer * gl.num_programs(0)
    ahead = locate(first, work, spec)
    await_inputs(spec.early)
    if not spec.roles.specialized:
        for count in range(spec.lead):
            ahead = load_ahead(ring, count, ahead, inputs, work, spec)

    turn = consumer  # Numbers the block's items.
    for item in range(first, work.items, consumers * gl.num_programs(0)):
        position = locate(item, work, spec)
        sums = tile.begin(first_sums(position, output.first_term, spec))
        if consumers > 1:  # Also keeps a consumer from waiting on a stage a whole lap early.
            mbarrier.wait(turns.index(consumer), (turn + 1) // 2 & 1 ^ 1)
        for step in range(spec.steps):
            count = turn * spec.steps + step
            lhs, rhs = acquire(ring, count, spec)
            if spec.swap:
                lhs, rhs = rhs.permute((1, 0)), lhs.permute((1, 0))
            pending = tile.multiply(lhs, rhs, sums)
            release(ring, count - tile.in_flight, step >= tile.in_flight, spec)
            if not spec.roles.specialized:
                ahead = load_ahead(ring, count + spec.lead, ahead, inputs, work, spec)
            sums = tile.settle(pending)
        if consumers > 1:
            mbarrier.arrive(turns.index(1 - consumer))
        total = tile.end(sums)
        if tile.in_flight > 0:
            release(ring, (turn + 1) * spec.steps - 1, True, spec)
        if spec.swap:
            total = total.permute((1, 0))
        row, column = tile_indices(position, total)
        total = finish(total, position.batch, row, column, output.epilogue)
        write_tile(total, output.tensor, position, buffers, spec)
        turn += consumers
    finish_writing(spec)


@gluon_jit
def run_roles(inputs: Tuple, output: Output, work: Work, spec: gl.constexpr) -> None:
    roles: gl.constexpr = spec.roles
    ring = allocate_ring(spec)
    buffers = allocate_tiles(spec.slice_buffers, gl.constexpr(spec.out), spec.element_types[2])
    turns = allocate_barriers(2, roles.consumers - 1)
    if spec.tma_bytes > 0:
        hopper.fence_async_shared()  # The copy engine must see the barriers initialized.
    barrier()
    if not roles.specialized:
        multiply_all(ring, inputs, output, buffers, turns, work, 0, spec)
    elif roles.consumers == 1:
        gl.warp_specialize(
            [
                (multiply_all, (ring, (), output, buffers, turns, work, 0, spec)),
                (load_all, (ring, inputs, work, spec)),
            ],
            [roles.loader_warps],
            [roles.loader_registers],
        )
    else:
        others = allocate_tiles(spec.slice_buffers, gl.constexpr(spec.out), spec.element_types[2])
        gl.warp_specialize(
            [
                (multiply_all, (ring, (), output, buffers, turns, work, 0, spec)),
                (multiply_all, (ring, (), output, others, turns, work, 1, spec)),
                (load_all, (ring, inputs, work, spec)),
            ],
            [gl.num_warps(), roles.loader_warps],
            [roles.consumer_registers, roles.loader_registers],
        )


@gluon_jit
def staged_matmul(
    lhs: Argument,
    rhs: Argument,
    out: Argument,
    first_term: Strided,
    epilogue: Epilogue,
    work: Work,
    spec: gl.constexpr,
) -> None:
    # Assigning these tuples to names would turn the constants in them into run-time values.
    run_roles((lhs, rhs), Output(out, first_term, epilogue), work, spec)
