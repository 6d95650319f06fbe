"""Triton 3.6 has the C compiler build a launcher for each new signature, which takes a second.

Compile workers do that beforehand, into Triton's cache, so that the GPU doesn't wait for it.
"""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

from triton.backends.nvidia import driver

from tuner.kernels.compiler import compile_launch
from tuner.kernels.plan import Descriptor, Plan, Pointer, Size
from tuner.kernels.target import Target


def build_stubs(plan: Plan, target: Target) -> None:
    if not (target.capability and hasattr(driver, "make_launcher")):
        return
    for launch in plan.launches:
        source = SimpleNamespace(signature=dict(enumerate(flat_signature(launch.args))))
        metadata = compile_launch(launch, target).metadata._asdict() | {"tensordesc_meta": None}
        driver.CudaLauncher(source, SimpleNamespace(**metadata))


def flat_signature(args: Iterable[Any]) -> Iterator[str]:
    """The one that `tuner.runtime.launcher` asks for."""
    for arg in args:
        match arg:
            case tuple():
                yield from flat_signature(arg)
            case Pointer():
                yield "*i8"
            case Descriptor(view):
                yield from ["nvTmaDesc", *["i32"] * len(view.shape), *["i64"] * len(view.shape)]
            case Size(wide=wide):
                yield "i64" if wide else "i32"
