from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.emulator.harness import launch, view_of
from tuner.emulator import EmulationError, run_plan
from tuner.kernels.common.language import await_inputs, jit, tl
from tuner.kernels.plan import Launch, Plan, Pointer, Size
from tuner.kernels.view import View


@jit
def copy(source, target, start: tl.constexpr = 0, bound: tl.constexpr = 8):
    offsets = start + tl.arange(0, 8)
    tl.store(target + offsets, tl.load(source + offsets, offsets < bound))


def copy_plan(source, target, *args, scratch=()):
    return Plan((Launch(copy, 1, (Pointer(source), Pointer(target), *args), 4),), scratch)


def test_a_masked_load_with_no_other_value_gives_nan():
    out = torch.zeros(8)
    launch(copy, torch.ones(5), out, 0, 5)
    assert out[:5].eq(1).all() and out[5:].isnan().all()


@pytest.mark.parametrize(
    ("source", "target", "start", "verb"),
    [
        (torch.ones(9)[:7], torch.ones(8), 0, "load"),
        (torch.ones(9)[1:], torch.ones(8), -1, "load"),
        (torch.ones(2, 5)[:, :4], torch.ones(8), 0, "load"),
        (torch.ones(8), torch.ones(9)[:7], 0, "store"),
        (torch.ones(8), torch.ones(2, 5)[:, :4], 0, "store"),
    ],
)
def test_an_access_outside_the_view_raises_even_inside_the_allocation(source, target, start, verb):
    with pytest.raises(EmulationError, match=f"unmasked {verb} is out of bounds"):
        launch(copy, source, target, start)


def test_an_error_names_the_line_of_the_kernel():
    line = copy.fn.__code__.co_firstlineno + 3
    with pytest.raises(EmulationError, match=rf"in program 0 of copy \(test_launch.py:{line}\)"):
        launch(copy, torch.ones(1), torch.ones(8))


def test_scratch_starts_as_nan():
    out, scratch = torch.zeros(8), View.dense("scratch", "fp32", [8])
    run_plan(copy_plan(scratch, view_of("out", out), scratch=(scratch,)), {"out": out})
    assert out.isnan().all()


@pytest.mark.parametrize(
    ("tensor", "start", "complaint"),
    [
        (torch.ones(9)[1:], 0, "promised 16 bytes"),
        (torch.ones(7), 0, "too small"),
        (torch.ones(8), Size(4, multiple_of=8), "promised multiple of 8"),
        (torch.ones(8), Size(2**31), "32 bits"),
    ],
)
def test_a_plan_that_breaks_a_promise_raises(tensor, start, complaint):
    view = View.dense("x", "fp32", [8])
    with pytest.raises(EmulationError, match=complaint):
        run_plan(copy_plan(view, view, start), {"x": tensor})


@jit
def mark(out, waits: tl.constexpr):
    await_inputs(waits)
    tl.store(out, tl.program_id(0))


def test_an_early_kernel_must_wait_before_it_touches_memory():
    launch(mark, torch.zeros(1), True, early=True)
    with pytest.raises(EmulationError, match="before gdc_wait"):
        launch(mark, torch.zeros(1), False, early=True)


def last_program(seed):
    out = torch.zeros(1)
    launch(mark, out, False, programs=20, seed=seed)
    return out.item()


def test_the_seed_alone_decides_the_order_of_programs_in_any_thread():
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(last_program, range(8)))
    assert found == [last_program(seed) for seed in range(8)]
    assert len(set(found)) > 1


@jit
def calls_a_builtin(out):
    tl.atomic_add(out, 1.0)


@jit
def calls_a_method(out):
    tl.load(out).cos()


@pytest.mark.parametrize(
    ("kernel", "name"), [(calls_a_builtin, "atomic_add"), (calls_a_method, "cos")]
)
def test_an_operation_that_is_not_emulated_raises(kernel, name):
    with pytest.raises(EmulationError, match=name):
        launch(kernel, torch.zeros(1))
