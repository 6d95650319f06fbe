"""The order in which output tiles are handed out."""

from tuner.kernels.common.language import Tensor, jit, tl

ORDERS = ("grouped", "row", "column")
GROUP_HEIGHT = tl.constexpr(8)


@jit
def tile_at(
    index: Tensor, rows: Tensor, columns: Tensor, spec: tl.constexpr
) -> tuple[Tensor, Tensor]:
    """The row and column of the `index`-th of `rows` x `columns` tiles, in `spec.order`."""
    if spec.order == "row":
        row, column = index // columns, index % columns
    elif spec.order == "column":
        row, column = index % rows, index // rows
    else:  # Down a few rows, then across: tiles that run together share both operands in L2.
        top, within = (
            index // (GROUP_HEIGHT * columns) * GROUP_HEIGHT,
            index % (GROUP_HEIGHT * columns),
        )
        height = tl.minimum(rows - top, GROUP_HEIGHT)
        row, column = top + within % height, within // height
    return row, column
