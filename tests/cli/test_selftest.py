import contextlib
import shlex

import pytest

from tuner.devices.rejection import WrongResult

CASE = "17x40x70", "--config", "portable:block=16x32x32,stages=2,warps=2"


def test_one_case_passes_in_the_emulator(tuner):
    ran = tuner("selftest", *CASE, "--json")
    assert (ran.status, ran.json["device"]) == (0, "emulator")
    assert (ran.json["passed"], ran.json["failed"], len(ran.json["cases"])) == (1, 0, 1)


@pytest.fixture
def failing(monkeypatch):
    def install(error):
        def check(problem, config):
            raise error

        checker = "tuner.selftest.runner._emulated_checker"
        monkeypatch.setattr(checker, lambda target: contextlib.nullcontext(check))

    return install


def test_a_failure_exits_1_with_a_command_on_one_line_that_reproduces_it(tuner, failing):
    failing(WrongResult("out[3] is [bold]NaN"))
    ran = tuner("selftest", *CASE)
    assert ran.status == 1
    assert "out[3] is [bold]NaN" in ran.out
    [command] = [line for line in ran.out.splitlines() if "tuner selftest" in line]
    assert tuner(*shlex.split(command)[1:]).out == ran.out


def test_ctrl_c_says_how_far_it_came(tuner, failing):
    failing(KeyboardInterrupt())
    ran = tuner("selftest", *CASE)
    assert ran.status == 130
    assert "0 of 1" in ran.err
