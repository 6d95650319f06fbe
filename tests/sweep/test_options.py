from datetime import timedelta

import pytest

from tuner.kernels.errors import BadInput
from tuner.sweep import Options, parse_budget


@pytest.mark.parametrize(
    "budget", ["90", "90s", "1.5m", " 1M 30S ", "1min30", ".025h", 90, timedelta(seconds=90)]
)
def test_a_budget_may_be_written_in_several_ways(budget):
    assert parse_budget(budget) == 90


@pytest.mark.parametrize("budget", ["", "soon", "-1m", "10ms", "nan", "1e9", "0", "30s1m", -1])
def test_a_bad_budget_is_refused(budget):
    with pytest.raises(BadInput, match="budget"):
        Options(budget_s=parse_budget(budget))


@pytest.mark.parametrize(
    ("name", "value"), [("trials", 0), ("trials", 2.5), ("seed", -1), ("strategy", "lucky")]
)
def test_a_bad_option_is_named(name, value):
    with pytest.raises(BadInput, match=name):
        Options(**{name: value})
