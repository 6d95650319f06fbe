"""The search, scored on a made-up table. benchmarks/search.py does so on recorded ones."""

import gzip
import itertools
import json
import math
import statistics
from dataclasses import replace

import numpy as np
import pytest

from tuner.cli.app import main
from tuner.devices.replay import Row, Table
from tuner.sweep import Options, Tried
from tuner.sweep.replay import Replay

NAMES = ("a", "b", "c", "d")
GRID = list(itertools.product((1, 2, 4, 8, 16, 32), (1, 2, 4, 8, 16), (1, 2, 4, 8), (0, 1)))


def made_up(name="here", best_a=8):
    def time_us(a, b, c, d):
        slow = abs(math.log2(a / best_a)) + abs(math.log2(b * c / 16)) + abs(math.log2(c / 2)) / 2
        return math.inf if a * b > 128 else 100 * (1 + 0.3 * slow) * (1.3 - 0.3 * d)

    return Table(name, NAMES, {Row(NAMES, values): time_us(*values) for values in GRID})


def score(trials, priors=(), strategy="surrogate"):
    return Replay(made_up(), priors).score(Options(trials=trials, strategy=strategy), 4).score


def test_the_surrogate_finds_the_best_where_random_does_not():
    assert score(30) > 0.96 > 0.9 > score(30, strategy="random")


def test_each_other_gpus_best_is_among_the_first_trials():
    others = [made_up("unlike", best_a=1), made_up("alike")]
    assert score(5, others) == 1 > 0.9 > score(5)


@pytest.mark.parametrize("mislead", [np.random.default_rng(0).permutation, np.reciprocal])
def test_a_misleading_prior_is_soon_ignored(mislead):
    table = made_up()
    times_us = mislead(np.array(list(table.times_us.values())).clip(max=1e4))
    prior = replace(table, times_us=dict(zip(table.times_us, times_us, strict=True)))
    assert score(40, [prior]) > 0.96


def test_finals_choose_better_than_the_fastest_noisy_sample():
    flat = {Row(("a",), (a,)): 100.0 + a for a in range(20)}
    replay, gains = Replay(Table("flat", ("a",), flat)), []
    for seed in range(20):
        events = []
        final = replay.run(Options(strategy="exhaustive", seed=seed), 0.05, events.append).score
        fastest = min((x.trial for x in events if isinstance(x, Tried)), key=lambda x: x.time_us)
        gains.append(final - replay.score_of(fastest.config))
    assert statistics.fmean(gains) > 0.005


@pytest.fixture
def csv_file(tmp_path):
    path = tmp_path / "tiny.csv.gz"
    path.write_bytes(gzip.compress(b"x,y,time_ms\r\n1,0,4\r\n2,0,\r\n\r\n3,0,1\r\n4,0,2\r\n"))
    return path


def test_the_command_scores_each_table(csv_file, capsys):
    assert main(["replay", str(csv_file), "--trials=1", "--strategy=exhaustive", "--json"]) == 0
    expected = {"space": "tiny", "strategy": "exhaustive", "trials": 1, "score": 0.25}
    assert json.loads(capsys.readouterr().out) == [expected]
    assert main(["replay", str(csv_file), "--seeds=2"]) == 0
    assert capsys.readouterr().out.split()[-3:] == ["tiny", "4", "1.000"]


def test_a_prior_is_matched_by_its_columns_names(csv_file, tmp_path, capsys):
    prior = tmp_path / "prior.csv"
    prior.write_text("time_ms,y,x\n9,0,1\n8,0,2\n1,0,3\n7,0,4\n1,5,5\n")
    assert main(["replay", str(csv_file), "--trials=1", "--prior", str(prior), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["score"] == 1
    prior.write_text("z,time_ms\n1,1\n")
    assert main(["replay", str(csv_file), "--prior", str(prior)]) == 2
    assert "other parameters" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", None, "No such file"),
        ("t.csv", b"", "header"),
        ("t.csv", b"x,x,time_ms\n1,1,1\n", "header"),
        ("t.csv", b"x,time_ms\n1,\n", "no row has a time"),
        ("t.csv", b"x,time_ms\n1,1\n2\n", "line 3"),
        ("t.csv", b"x,time_ms\nwide,1\n", "line 2"),
        ("t.csv", b"x,time_ms\n1,nan\n", "above zero"),
        ("t.csv", b"\xff\xfe", "decode"),
        ("t.csv.gz", gzip.compress(b"x,time_ms\n1,1\n", mtime=0)[:-9], "ended"),
    ],
)
def test_a_bad_table_gets_one_line_with_its_cause(tmp_path, capsys, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    assert main(["replay", str(tmp_path / name)]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert name in line
    assert cause in line
