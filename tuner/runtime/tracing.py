"""The choice for a call that is being traced, and autocast, which traced code shares."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from tuner.kernels.config import TORCH
from tuner.kernels.errors import InvalidConfig, TunerError
from tuner.kernels.notation import split
from tuner.runtime import state
from tuner.runtime.operations import OPERATIONS, Operation, Options, Tensors
from tuner.runtime.selection import Place


def is_forced(config: Any) -> bool:
    """Whether `config` forbids torch."""
    if config is None or state.current.disabled:
        return False
    return split(str(config), InvalidConfig)[0] != TORCH.family


def is_ours(name: str, tensors: Tensors, options: Options, config: Any) -> bool:
    """Whether the graph should hold our operation, which dispatches by the shapes that it gets."""
    if config is not None:
        return is_forced(config)
    runtime, operation = state.current, OPERATIONS[name]
    if not are_fake(tensors):
        return False
    place = Place.of(tensors[0].device, runtime)
    if place is None:
        return False
    try:
        problem = operation.pose(autocast(operation, tensors), options, fake=True).problem
    except TunerError:
        return False
    graph = runtime.settings.graphs is not False
    choice = runtime.choose(problem, place.target, graph)
    if not choice.is_torch or (choice.trouble and runtime.settings.strict):
        return True
    if any(isinstance(size, torch.SymInt) for size in tensors[0].shape):
        # The graph will serve other row counts too: traced on a prompt, it goes on to decode.
        table = runtime.table(place.target.name)
        tuned = [rows for basis in table.winners for rows in table.tuned_rows(problem, basis)]
        others = (runtime.choose(problem.with_rows(rows), place.target, graph) for rows in tuned)
        if not all(other.is_torch for other in others):
            return True
    runtime.adopt(choice)
    if choice.is_miss and runtime.records_misses:
        runtime.count_miss(choice)
    return False


def are_fake(tensors: Tensors) -> bool:
    return all(x is None or type(x) in (FakeTensor, FunctionalTensor) for x in tensors)


def autocast(operation: Operation, tensors: Tensors) -> Tensors:
    """The tensors as torch's twin would cast them."""
    if not operation.autocasts or not torch._C._is_any_autocast_enabled():
        return tensors
    return tuple(_cast(x) if isinstance(x, torch.Tensor) else x for x in tensors)


def _cast(x: torch.Tensor) -> torch.Tensor:
    kind = x.device.type
    eligible = kind in ("cuda", "cpu") and x.is_floating_point() and x.dtype != torch.float64
    if not eligible or not torch.is_autocast_enabled(kind):
        return x
    dtype = torch.get_autocast_dtype(kind)
    if kind == "cuda" and x.dtype != dtype and type(x) is torch.nn.Parameter:
        # Autocast keeps its casts of weights, and only an operation on its list can reach them.
        x = torch.einsum("...", x)
    return x.to(dtype)
