"""A problem as a user would pose it to tuner, with all that dispatch costs."""

from collections.abc import Callable
from functools import partial

from torch import Tensor

import tuner
from tuner.devices.exact import Tensors
from tuner.kernels.conv import Conv2d
from tuner.kernels.dtypes import FP8
from tuner.kernels.matmul import Matmul
from tuner.kernels.problem import TensorProblem


def user_call(
    problem: TensorProblem, tensors: Tensors, config: str | None = None
) -> Callable[[], Tensor]:
    """Like torch's twin, it returns a new tensor and leaves `out` alone."""
    bias, act = tensors.get("bias"), problem.act or None
    if isinstance(problem, Conv2d):
        geometry = problem.stride, problem.pad, problem.dilation, problem.groups
        operands = tensors["x"], tensors["weight"], bias
        return partial(tuner.conv2d, *operands, *geometry, activation=act, config=config)
    assert isinstance(problem, Matmul)
    a, b = (tensors[x][0] if problem.batch == 1 else tensors[x] for x in "ab")
    if problem.dtype in FP8:
        scales, dtype = (
            (tensors["scale_a"][:, None], tensors["scale_b"][None]),
            tensors["out"].dtype,
        )
        return partial(tuner.scaled_mm, a, b, *scales, bias=bias, out_dtype=dtype, config=config)
    return partial(tuner.matmul, a, b, bias=bias, activation=act, config=config)
