"""Lists the problems that a model poses, by running a copy of it on tensors that hold no data."""

import copy
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.overrides import TorchFunctionMode

from tuner.kernels.errors import BadInput
from tuner.kernels.problem import TensorProblem
from tuner.runtime import dispatch
from tuner.runtime.autocast import autocast
from tuner.runtime.call import Uncovered
from tuner.runtime.layers import optimize
from tuner.runtime.operations import Operation, Options, Tensors
from tuner.runtime.twins import PLAIN_TYPES


class Problems(Counter[TensorProblem]):
    """Each problem's number of calls, in the order of their first calls. `+` joins two."""

    def __str__(self) -> str:
        return "\n".join(f"{problem} count={count}" for problem, count in self.items())

    def __add__(self, other: Counter[Any]) -> "Problems":
        return Problems(super().__add__(other))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a workload file for `tuner sweep`."""
        Path(path).write_text(f"{self}\n", encoding="utf-8")


def capture(model: Callable[..., Any], /, *inputs: Any, **kwargs: Any) -> Problems:
    """The problems that `optimize(model)(*inputs, **kwargs)` would dispatch in inference.

    Nothing is computed, no GPU is needed, and the model may be on the meta device.
    """
    problems = Problems()

    def count(operation: Operation, tensors: Tensors, options: Options) -> None:
        if all(x is None or type(x) in {*PLAIN_TYPES, fake_tensor.FakeTensor} for x in tensors):
            try:
                call = operation.pose(autocast(operation, tensors), options, fake=True)
            except Uncovered:
                return
            problems[call.problem] += 1

    # A model that is still on the CPU is on its way to a GPU, so the GPU's autocast applies.
    kind = "cuda" if torch.is_autocast_enabled("cuda") else "cpu"
    casting = torch.autocast("cpu", torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
    token = dispatch.observer.set(count)
    try:
        with fake_tensor.FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad(), casting:
            with _Hollowing() as hollowing:
                inputs, kwargs = copy.deepcopy((inputs, kwargs))
            if isinstance(model, nn.Module):
                model = optimize(hollowing.module(model))
            with torch.compiler.set_stance("force_eager"):
                model(*inputs, **kwargs)
    except (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException) as e:
        raise BadInput(
            f"this model's shapes depend on its data ({e.func}), so it can't be captured. Run it "
            "after tuner.optimize instead, and read tuner.choices()."
        ) from e
    finally:
        dispatch.observer.reset(token)
    return problems


class _Hollowing(TorchFunctionMode):
    """Makes copies without the data, so that what a forward pass changes is not the user's."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return self.tensor(args[0]) if func is Tensor.__deepcopy__ else func(*args, **kwargs or {})

    def tensor(self, x: Any) -> Any:
        if type(x) not in PLAIN_TYPES or x.layout != torch.strided:
            return x
        with fake_tensor.unset_fake_temporarily():
            shape, strides, offset = x.shape, x.stride(), x.storage_offset()
            device = "cpu" if x.is_meta else x.device
            size = x.untyped_storage().nbytes() // x.itemsize
        return torch.empty(size, dtype=x.dtype, device=device).as_strided(shape, strides, offset)

    def module(self, original: Any) -> Any:
        clone = object.__new__(type(original))
        vars(clone).update({name: self.tensor(x) for name, x in vars(original).items()})
        for members, hollow in (
            ("_parameters", self.tensor),
            ("_buffers", self.tensor),
            ("_modules", self.module),
        ):
            found = vars(original)[members].items()
            vars(clone)[members] = {name: x if x is None else hollow(x) for name, x in found}
        return clone
