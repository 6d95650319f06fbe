import pytest
import torch

from tests.emulator.harness import launch
from tuner.emulator import EmulationError
from tuner.kernels.common.language import jit, tl
from tuner.kernels.plan import Size


@jit
def evaluate(out, function: tl.constexpr, x):
    tl.store(out, function(x))


def value_of(function, x):
    out = torch.zeros(1)
    launch(evaluate, out, function, x)
    return out.item()


@jit
def doubled(x):
    return x * 2


@jit
def third(x):
    return x // 3


@jit
def modulo_three(x):
    return x % 3


@jit
def previous_slot(stages):
    step = 0
    return (step - 1) % stages


@jit
def previous_counters(count):
    total = 0
    for i in range(count):
        total += (i - 1) // 2
    return total


@jit
def is_below_ten(x):
    return x.to(tl.uint32) < tl.full((), 10, tl.int32)


@jit
def through_bf16(x):
    return x.to(tl.bfloat16)


@jit
def through_fp8(x):
    return x.to(tl.float8e4nv)


@jit
def plus_one_in_fp16(x):
    return x.to(tl.float16) + 1.0


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (doubled, Size(2**30), -(2**31)),
        (doubled, Size(2**30, wide=True), 2**31),
        (third, Size(7), 2),
        (third, Size(-7), -2),
        (modulo_three, Size(-7), -1),
        (previous_slot, 4, -1),
        (previous_counters, 2, 0),
        (is_below_ten, Size(9), True),
        (is_below_ten, Size(-1), False),
        (through_bf16, Size(257), 256),
        (through_bf16, Size(259), 260),
        (through_fp8, Size(17), 16),
        (through_fp8, Size(19), 20),
        (plus_one_in_fp16, Size(2048), 2048),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_arithmetic_is_the_gpus_and_not_pythons(function, x, expected):
    assert value_of(function, x) == expected


def test_dividing_an_integer_by_zero_raises():
    with pytest.raises(EmulationError, match="divided by zero"):
        value_of(previous_slot, 0)


@jit
def square(x, out, precision: tl.constexpr):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + offsets)
    tl.store(out + offsets, tl.dot(tile, tile, input_precision=precision))


@pytest.mark.parametrize(
    ("dtype", "precision", "element", "expected"),
    [
        (torch.float32, "tf32", 1 + 3 * 2**-12, 16),
        (torch.float32, "ieee", 1 + 2**-11, 16 * (1 + 2**-11) ** 2),
        (torch.float16, None, 256, 2**20),
    ],
)
def test_dots_sum_in_fp32_and_truncate_tf32(dtype, precision, element, expected):
    out = torch.zeros(16, 16)
    launch(square, torch.full((16, 16), element, dtype=dtype), out, precision)
    assert out.numpy() == pytest.approx(expected, rel=1e-6)
