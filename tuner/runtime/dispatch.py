"""Routes a call. A warm one builds a key, looks its site up and launches."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, float32, is_grad_enabled
from torch._C import _any_requires_grad, _is_any_autocast_enabled, _len_torch_dispatch_stack
from torch._C import _are_functorch_transforms_active as is_transforming
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from tuner.kernels.errors import Unavailable
from tuner.runtime import state, tracing, twins, usage
from tuner.runtime.call import Uncovered
from tuner.runtime.operations import CONV2D, Operation, Options, Tensors
from tuner.runtime.selection import Place, Selection
from tuner.runtime.site import ProblemSite, Site
from tuner.runtime.twins import PLAIN_TYPES

# While `capture` runs, it is shown each call and no kernel runs.
observer: ContextVar[Callable[[Operation, Tensors, Options], None] | None]
observer = ContextVar("observer", default=None)


def dispatch(operation: Operation, tensors: Tensors, options: Options, config: Any) -> Tensor:
    if is_dynamo_compiling():
        return _in_dynamo(operation, tensors, options, config)
    if (
        _is_any_autocast_enabled()
        or _len_torch_dispatch_stack()
        or is_transforming()
        or forward_ad._current_level >= 0
        or (is_grad_enabled() and _any_requires_grad(*tensors))
    ):
        return _with_care(operation, tensors, options, config)
    site = find_site(operation, tensors, options, config)
    run = site.run or site.load()
    usage.calls[site.source] += 1
    return run(*tensors)


def run_site(site: Site, tensors: Tensors) -> Tensor:
    """The last lines of `dispatch`, which can't spare the time for a call."""
    run = site.run or site.load()
    usage.calls[site.source] += 1
    return run(*tensors)


def find_site(
    operation: Operation, tensors: Tensors, options: Options, config: Any, traced: bool = False
) -> Site:
    """The key covers all that a choice depends on, and all that its kernel is specialized on."""
    runtime = state.current
    try:
        parts = [operation, options, config, traced]
        for x in tensors:
            if type(x) in PLAIN_TYPES:
                parts += x.shape, x.stride(), x.dtype, x.device, x.data_ptr() & 15, x.is_neg()
            elif x is None:
                parts.append(None)
            else:
                raise TypeError
        if parts[6] is float32:  # The first tensor's dtype.
            parts.append(operation.precision())
        key = (*parts,)
        site: Site | None = runtime.sites.get(key)
    except (TypeError, RuntimeError, IndexError):  # As for a sparse tensor, which has no address.
        return _unusual_site(operation, options, config)
    if site is None:
        if torch._C._is_tracing() or tensors[0] is None:
            return _unusual_site(operation, options, config)
        site = _new_site(runtime, operation, tensors, options, config, traced)
        usage.remember(runtime.sites, key, site)
    if site.in_graph and torch.cuda.is_current_stream_capturing():
        return site.in_graph
    return site


def _new_site(
    runtime: state.Runtime,
    operation: Operation,
    tensors: Tensors,
    options: Options,
    config: Any,
    traced: bool,
) -> Site:
    place = Place.of(tensors[0].device, runtime)
    try:
        if place:
            call, graphs = operation.pose(tensors, options), runtime.settings.graphs
            forced = None if config is None else str(config)
            graph = traced if graphs == "auto" else bool(graphs)
            selection = Selection(call.problem, call.views, place, runtime, graph, forced)
            auto = graphs == "auto" and not traced and not place.emulated
            return ProblemSite(operation, options, call, selection, auto)
    except Uncovered:
        if tracing.is_forced(config):
            raise
    if tracing.is_forced(config):
        raise Unavailable(
            f"config= needs tensors on a GPU, not on {tensors[0].device}. "
            "CPU tensors work inside `with tuner.emulate():`."
        )
    return Site(operation, options)


def _unusual_site(operation: Operation, options: Options, config: Any) -> Site:
    if tracing.is_forced(config):
        raise Uncovered("anything but plain dense tensors, outside torch.func and torch.jit")
    return Site(operation, options)


def _with_care(operation: Operation, tensors: Tensors, options: Options, config: Any) -> Tensor:
    """Under autocast, autograd or one of torch's modes."""
    if observe := observer.get():
        observe(operation, tensors, options)
        return operation.twin(*tensors, *options)
    if is_transforming() or forward_ad._current_level >= 0:
        return run_site(_unusual_site(operation, options, config), tensors)
    if _len_torch_dispatch_stack():  # A mode sees only what goes through torch's dispatcher.
        return _traced(operation, tensors, options, config, tracing.is_ours)
    if all(x is None or type(x) in PLAIN_TYPES for x in tensors):
        tensors = tracing.autocast(operation, tensors)
    learning = is_grad_enabled() and _any_requires_grad(*tensors)
    if learning and operation.activates and options[-1] is not None:
        return _activated_apart(operation, tensors, options, config)
    site = find_site(operation, tensors, options, config)
    if learning and isinstance(site, ProblemSite):
        # A matmul's gradients may have winners even where it has none itself.
        ours = not site.selection.choice.is_torch or (
            operation.autocasts and operation is not CONV2D
        )
        if ours:
            from tuner.runtime.library import registered

            return registered(operation, tensors, options, config, traced=False)
    return run_site(site, tensors)


def _in_dynamo(operation: Operation, tensors: Tensors, options: Options, config: Any) -> Tensor:
    from tuner.runtime.dynamo import is_ours

    return _traced(operation, tensors, options, config, is_ours)


def _traced(
    operation: Operation,
    tensors: Tensors,
    options: Options,
    config: Any,
    is_ours: Callable[..., bool],
) -> Tensor:
    """Where torch wins, the graph holds torch's own operation, which Inductor knows how to fuse."""
    from tuner.runtime.library import registered

    learning = is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    if learning and operation.activates and options[-1] is not None:
        return _activated_apart(operation, tensors, options, config)
    if not is_ours(operation.name, tensors, options, config):
        return operation.twin(*tensors, *options)
    return registered(operation, tracing.autocast(operation, tensors), options, config, traced=True)


def _activated_apart(
    operation: Operation, tensors: Tensors, options: Options, config: Any
) -> Tensor:
    """The activation's gradient needs its input, which a fused kernel never stores."""
    return twins.activate(dispatch(operation, tensors, (*options[:-1], None), config), options[-1])
