"""The measuring device with its real worker processes, around a scripted GPU."""

import pytest

from tests.devices.configs import Scripted, ScriptedCompiler
from tests.devices.standin import TORCH_US, open_scripted_gpu
from tuner.devices import compiling, cuda
from tuner.kernels.matmul import Matmul
from tuner.kernels.target import DEFAULT_TARGET

PROBLEM = Matmul(16, 16, 64)


@pytest.fixture(scope="module")
def device():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiling, "Compiler", ScriptedCompiler)
        patch.setattr(cuda, "usable_cores", lambda: 2)
        with cuda.CudaDevice(0, DEFAULT_TARGET, open_scripted_gpu) as device:
            yield device


def outcomes(device, *configs):
    found = {outcome.config: outcome for outcome in device.run(PROBLEM, configs, None)}
    return [found[config] for config in configs]


@pytest.mark.parametrize(
    ("fault", "failure", "detail"),
    [
        ("wrong", "wrong", "out[0, 0,"),
        ("half", "wrong", "out[0, 8, 0] is nan"),
        ("abort", "crash", "Aborted"),
        ("illegal", "crash", "illegal memory access"),
    ],
)
def test_a_fault_costs_that_trial_alone(device, fault, failure, detail):
    before, faulty, after = outcomes(device, Scripted(30), Scripted(1, fault), Scripted(20))
    assert (faulty.time_us, faulty.failure) == (None, failure)
    assert detail in faulty.detail
    assert [before.time_us, after.time_us] == pytest.approx([30, 20], rel=0.01)


def test_a_hang_costs_that_trial_alone(device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cuda, "HANG_S", 0.5)
        [hung] = outcomes(device, Scripted(1, "hang"))
    assert (hung.time_us, hung.failure) == (None, "timeout")
    assert outcomes(device, Scripted(20))[0].time_us == pytest.approx(20, rel=0.01)


def test_finals_time_the_best_beside_torch_with_their_host_times(device):
    finals = device.finals(PROBLEM, [Scripted(40), Scripted(41)])
    assert [x.config for x in finals.finalists] == ["scripted:us=40", "scripted:us=41", "torch"]
    assert [x.time_us for x in finals.finalists] == pytest.approx([40, 41, TORCH_US], rel=0.005)
    assert [x.host_us for x in finals.finalists] == pytest.approx([7, 7, TORCH_US], rel=0.01)
    assert all(0 < x.noise_us < 0.2 for x in finals.finalists)
    assert finals.rejected == []


def test_a_finalist_that_goes_wrong_only_under_a_graph_is_rejected(device):
    flaky = Scripted(10, "wrong", after=4)
    finals = device.finals(PROBLEM, [flaky, Scripted(40)])
    assert [(x.config, x.failure) for x in finals.rejected] == [(flaky, "wrong")]
    assert [x.config for x in finals.finalists] == ["scripted:us=40", "torch"]


@pytest.mark.integration
def test_a_finalist_that_crashes_in_the_race_is_singled_out(device):
    flaky = Scripted(10, "illegal", after=1000)
    finals = device.finals(PROBLEM, [flaky, Scripted(40)])
    assert [(x.config, x.failure) for x in finals.rejected] == [(flaky, "crash")]
    assert [x.config for x in finals.finalists] == ["scripted:us=40", "torch"]


@pytest.mark.integration
def test_finals_go_on_without_torch_where_it_cannot_run(device):
    finals = device.finals(Matmul(16, 16, 64, dtype="fp16"), [Scripted(40)])
    assert [x.config for x in finals.finalists] == ["scripted:us=40"]
    assert finals.rejected == []
