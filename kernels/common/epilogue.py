"""What happens to a finished sum before it is stored: scales, bias, activation."""

from typing import Any, NamedTuple

from tuner.kernels.common.language import Tensor, jit, tl
from tuner.kernels.common.strided import ABSENT, Strided, load, strided
from tuner.kernels.view import Operands, View


class Epilogue(NamedTuple):
    row_scale: Strided = ABSENT
    column_scale: Strided = ABSENT
    bias: Strided = ABSENT
    activation: Any = None  # One of the functions below.


@jit
def relu(x: Tensor) -> Tensor:
    return tl.where(x < 0, 0.0, x)  # Unlike a maximum, this keeps NaN.


@jit
def silu(x: Tensor) -> Tensor:
    return x / (1 + tl.exp(-x))


@jit
def gelu_tanh(x: Tensor) -> Tensor:
    return x / (1 + tl.exp(x * (-1.5957691216057308 - 0.07135481627260025 * x * x)))


@jit
def gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.7071067811865476))


@jit
def gelu_16bit(x: Tensor) -> Tensor:
    """Within 3e-6 of `gelu` and far cheaper: log2 of the normal tail is a fitted polynomial."""
    t = tl.abs(x)
    log2_tail = -0.0510842738 + t * (0.00666088748 - 0.000396585407 * t)
    tail = tl.exp2(-1.00001205 + t * (-1.15078558 + t * (-0.460417008 + t * log2_tail)))
    return x * tl.where(x > 0, 1 - tail, tail)


ACTIVATIONS = {"": None, "relu": relu, "silu": silu, "gelu_tanh": gelu_tanh, "gelu": gelu}


def epilogue_for(
    operands: Operands, act: str, row_step: int | None, column_step: int | None, groups: int = 1
) -> Epilogue:
    """For a kernel that walks the output's rows and columns in these steps.

    With `groups`, each matrix of the batch has its own part of the bias.
    """
    short = act == "gelu" and operands["out"].itemsize == 2
    epilogue = Epilogue(activation=gelu_16bit if short else ACTIVATIONS[act])
    if "bias" in operands:
        bias = strided(operands["bias"].split(0, groups), (1, column_step))
        epilogue = epilogue._replace(bias=bias)
    if "scale_a" in operands:
        epilogue = epilogue._replace(
            row_scale=_scale(operands["scale_a"], row_step, varying=0),
            column_scale=_scale(operands["scale_b"], column_step),
        )
    return epilogue


def _scale(view: View, step: int | None, varying: int | None = None) -> Strided:
    return strided(view, [step if view.span > 1 else 1], varying)


@jit
def finish(sums: Tensor, batch: Tensor, row: Tensor, column: Tensor, epilogue: Epilogue) -> Tensor:
    if epilogue.row_scale.base is not None:
        sums *= load(epilogue.row_scale, (row,)) * load(epilogue.column_scale, (column,))
    if epilogue.bias.base is not None:
        sums += load(epilogue.bias, (batch, column)).to(tl.float32)
    if epilogue.activation is not None:
        sums = epilogue.activation(sums)
    return sums
