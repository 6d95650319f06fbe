"""This installation's versions, and the rule for when a winner is stale. Imports no torch."""

import functools
import importlib.metadata
from collections.abc import Iterable

from tuner.db.records import Versions, Winner
from tuner.kernels.families import source_hash


def current_versions(configs: Iterable[object], driver: str = "") -> Versions:
    """What to record with a trial (of one config) or a winner (of its finalists' configs)."""
    return Versions(kernel_hash(configs), triton_version(), _torch_version(), driver)


def kernel_hash(configs: Iterable[object]) -> str:
    """Covers the families of some configs, given as values or as text. Torch adds nothing."""
    hashes = {source_hash(str(config).partition(":")[0]) for config in configs}
    return "+".join(sorted(hashes - {""}))


def staleness(winner: Winner) -> str | None:
    """Why a winner no longer counts, in words, or None if it does."""
    finalists = winner.graph, winner.eager, winner.best_kernel
    if winner.versions.kernel != kernel_hash(x.config for x in finalists if x):
        return "the kernel's source has changed since it was tuned"
    # With no Triton nothing can run anyway, and a look-up may still say what would.
    if triton_version() not in ("", winner.versions.triton):
        return f"it was tuned with Triton {winner.versions.triton}, and this is {triton_version()}"
    return None


@functools.cache
def triton_version() -> str:
    """Empty where Triton isn't installed. Its distribution goes by several names, so import it."""
    try:
        import triton
    except ImportError:
        return ""
    return str(triton.__version__)


@functools.cache
def _torch_version() -> str:
    return importlib.metadata.version("torch")
