"""What dispatch keeps for one signature of a call: the function that runs it, and its source."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Self

from torch import Tensor

from tuner.runtime.call import Call
from tuner.runtime.choice import Choice
from tuner.runtime.operations import Operation, Options
from tuner.runtime.runner import runner
from tuner.runtime.selection import Selection
from tuner.runtime.state import Runtime

Run = Callable[..., Tensor]


class Site:
    """A call that no kernel covers. It goes to torch."""

    def __init__(self, operation: Operation, options: Options) -> None:
        self.operation, self.options = operation, options
        self.source = "fallback"
        self.run: Run | None = None  # Until `load`.
        self.in_graph: Site | None = None  # Where a CUDA graph would choose otherwise.

    def load(self) -> Run:
        self.run = self._twin()
        return self.run

    def renewed(self) -> Self:
        return self

    def _twin(self) -> Run:
        twin, options = self.operation.twin, self.options
        return lambda *tensors: twin(*tensors, *options)


class ProblemSite(Site):
    """Nothing is compiled before `load`, so a choice that is never used costs nothing."""

    in_graph: "ProblemSite | None"

    def __init__(
        self, operation: Operation, options: Options, call: Call, selection: Selection, auto: bool
    ) -> None:
        """With `auto`, the selection is the one for eager calls, and graphs get their own."""
        super().__init__(operation, options)
        self.call, self.selection, self._auto = call, selection, auto
        if auto:
            for_graphs = replace(selection, graph=True)
            if for_graphs.choice.result.config != selection.choice.result.config:
                self.in_graph = ProblemSite(operation, options, call, for_graphs, auto=False)

    def load(self) -> Run:
        launch, device = self.selection.load(), self.selection.place.device
        runtime, choice = self.selection.runtime, self.selection.choice
        runtime.adopt(choice)
        run = runner(self.operation, self.call, device, launch) if launch else self._twin()
        if choice.is_miss and runtime.records_misses:
            run = functools.partial(_counting_miss, runtime, choice, run)
        self.source = choice.result.source
        self.run = run
        return run

    def renewed(self) -> Self:
        selection = replace(self.selection)
        successor = type(self)(self.operation, self.options, self.call, selection, self._auto)
        if successor._choices() == self._choices():
            return self
        for site in filter(None, (successor, successor.in_graph)):
            site.selection.precompile()
        return successor

    def _choices(self) -> list[object]:
        return [site.selection.choice.result for site in (self, self.in_graph) if site]


def _counting_miss(runtime: Runtime, choice: Choice, run: Run, *tensors: Tensor | None) -> Tensor:
    runtime.count_miss(choice)
    return run(*tensors)
