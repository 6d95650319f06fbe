"""Real processes, killed or on a failing disk, lose nothing that the store acknowledged."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.db.samples import trial
from tuner.db.store import Store

ROOT = Path(__file__).parents[2]

WRITE_UNTIL_REFUSED = """
import sys
from tests.db.samples import trial
from tuner.db.errors import StoreError
from tuner.db.store import Store
try:
    store = Store(sys.argv[1], wait_s=1)
    for _ in range(100):
        store.add_trial(saved := trial(detail="x" * 3000))
        print(saved.id)
except StoreError as error:
    sys.exit(str(error))
"""

DIE_DURING_A_WRITE = """
import os, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE tuner_trials SET detail = hex(zeroblob(500000))")
os.kill(os.getpid(), 9)
"""


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


@pytest.fixture(scope="module")
def faulty_disk(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("faulty") / "faulty_disk.so"
    source = Path(__file__).with_name("faulty_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True)
    return str(library)


@pytest.mark.parametrize(
    ("writers", "kills"), [(8, 8), pytest.param(16, 100, marks=pytest.mark.integration)]
)
def test_killed_writers_lose_no_acknowledged_trial(where, tmp_path, writers, kills):
    log = tmp_path / "acknowledged"
    run = python("-m", "tests.db.writers", where, log, writers, kills)
    assert run.returncode == 0, run.stderr
    acknowledged, store = set(log.read_text().split()), Store(where, read_only=True)
    stored = {x.id for x in store.trials()}
    assert len(acknowledged) >= kills - 5
    assert acknowledged <= stored
    assert {x.problem for x in store.winners()} <= stored
    with store.database.transaction("read") as connection:
        if connection.dialect.name == "sqlite":
            assert connection.exec_driver_sql("PRAGMA integrity_check").scalar() == "ok"


def test_a_reader_recovers_a_file_that_a_killed_writer_left_half_written(tmp_path):
    Store(path := tmp_path / "tuner.db").add_trial(saved := trial())
    before = path.read_bytes()
    python("-c", DIE_DURING_A_WRITE, path)
    assert path.read_bytes() != before
    assert Store(path, read_only=True).trials() == [saved]


def test_a_full_disk_gives_a_clear_error_and_damages_nothing(tmp_path, faulty_disk):
    store = Store(path := tmp_path / "tuner.db")
    run = python("-c", WRITE_UNTIL_REFUSED, path, LD_PRELOAD=faulty_disk, FAULT="full")
    assert run.stderr == f"can't use the store {path}: database or disk is full.\n"
    assert [x.id for x in store.trials()] == run.stdout.split() != []
    store.add_trial(trial())


def test_a_file_system_whose_locks_fail_gives_a_clear_error(tmp_path, faulty_disk):
    Store(path := tmp_path / "tuner.db").add_trial(trial())
    before = path.read_bytes()
    run = python("-c", WRITE_UNTIL_REFUSED, path, LD_PRELOAD=faulty_disk, FAULT="locks")
    [line] = run.stderr.splitlines()
    assert "can't lock files" in line and str(path) in line
    assert path.read_bytes() == before
