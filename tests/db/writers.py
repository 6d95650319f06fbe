"""Keeps writers at one store while killing them at random: `writers.py STORE LOG WRITERS KILLS`.

Each appends a trial's id to LOG once the store has acknowledged it. They are forked, which
spares a hundred imports, and start on a store that doesn't exist yet.
"""

import os
import random
import signal
import sys
import time
from contextlib import suppress
from multiprocessing import get_context

import tuner.db.migrations  # noqa: F401  (Imported once, before the forks.)
from tests.db.samples import trial, winner
from tuner.db.errors import StoreMissing
from tuner.db.store import Store


def write_for_ever(where, log, parent):
    store = Store(where, wait_s=300)
    while os.getppid() == parent:
        store.add_trial(saved := trial(detail="x" * random.randrange(9000)))
        os.write(log, f"{saved.id}\n".encode())
        store.save_winner(winner(problem=saved.id))


def main(where, log_path, writers, kills):
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    rng = random.Random(0)
    with suppress(StoreMissing):
        Store(where, read_only=True)  # Imports the driver.

    def start():
        process = get_context("fork").Process(
            target=write_for_ever, args=(where, log, os.getpid()), daemon=True
        )
        process.start()
        return process

    def kill(process):
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL, "a writer failed by itself"

    running = [start() for _ in range(int(writers))]
    for done in range(int(kills)):
        time.sleep(rng.uniform(0, 0.05))
        kill(running.pop(rng.randrange(len(running))))
        running.append(start())
        acknowledged = os.fstat(log).st_size
        # Most kills wait for progress, so that they land among writes on a slow machine too.
        while done >= 5 and os.fstat(log).st_size == acknowledged:
            assert all(process.is_alive() for process in running), "a writer failed by itself"
            time.sleep(0.01)
    for process in running:
        kill(process)


if __name__ == "__main__":
    main(*sys.argv[1:])
