"""Sweep the headline suite, bench it, and write FOLDER/<target>.json. Run it again to resume."""

import subprocess
import sys
from pathlib import Path

from tuner.runtime.gpu import present_target

TUNER = [sys.executable, "-m", "tuner"]
TRIALS = 75  # For each problem: five rounds of compiles on 16 cores.


def main(folder: Path) -> None:
    target = present_target()
    if target is None:
        sys.exit("error: the headline suite is measured, so it needs a GPU.")
    subprocess.run([*TUNER, "sweep", "--suite", "headline", "--trials", str(TRIALS)], check=True)
    results = subprocess.check_output([*TUNER, "bench", "--suite", "headline", "--json"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{target}.json"
    path.write_bytes(results)
    print(f"Wrote {path}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
