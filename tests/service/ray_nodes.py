"""Runs a sweep on two Ray nodes and kills one, then has `serve` use the one that is left.

Start it only in a network namespace of its own: Ray must not reach anything but loopback.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tuner.db.store import Store

SWEEP = "64x64x64", "--only", "portable", "--trials", "4", "--target", "a100"
MISS = "matmul:m=1,n=64,k=64,dtype=bf16,layout=nt"


def confine(home):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    usage = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)
    threading.Thread(target=usage.serve_forever, daemon=True).start()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL=f"http://127.0.0.1:{usage.server_port}",
    )


def main(home):
    confine(home)
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        doomed = cluster.add_node(**node)
        tuner, ray = [sys.executable, "-m", "tuner"], ["--ray", cluster.address]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*tuner, "sweep", *SWEEP, *ray, "--json"], **pipes) as sweep:
            for line in sweep.stderr:
                print(line, end="", file=sys.stderr)
                if line.endswith("configs\n"):  # Both nodes are being given trials.
                    sweep.send_signal(signal.SIGSTOP)  # So that it can't finish first.
                    cluster.remove_node(doomed, allow_graceful=False)
                    time.sleep(3)  # An actor looks for its node once a second.
                    sweep.send_signal(signal.SIGCONT)
            results = sweep.stdout.read()
        Store().add_misses("a100", {MISS: 1})
        serve = subprocess.run([*tuner, "serve", "--once", "--trials", "1", *SWEEP[-2:], *ray])
        print(json.dumps([sweep.returncode, results, serve.returncode]))
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
