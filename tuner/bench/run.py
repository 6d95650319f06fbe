"""Times what dispatch runs now beside torch and its peers, interleaved, in this process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch

import tuner
from tuner.bench import environment
from tuner.bench.ceilings import measure_ceilings, roofline_share
from tuner.bench.peers import Bind, Peer, installed_peers
from tuner.bench.records import Bench, BenchResult, PeerResult, SkippedProblem
from tuner.bench.statistics import BENCH, speedup, summarize
from tuner.db.location import Where
from tuner.devices import timing
from tuner.devices.buffers import random_buffers
from tuner.devices.calls import user_call
from tuner.devices.exact import Tensors
from tuner.devices.gpu import Gpu
from tuner.devices.rejection import summary
from tuner.devices.statistics import Sampler, interleave, median_interval
from tuner.kernels.config import TORCH
from tuner.kernels.errors import Unavailable
from tuner.kernels.problem import TensorProblem
from tuner.runtime.gpu import find_target, present_target
from tuner.runtime.result import Result
from tuner.runtime.twins import torch_settings, twin
from tuner.workloads.workload import Workload


def open_gpu(target_name: str | None = None) -> Gpu:
    present = present_target()
    if present is None:
        raise Unavailable("bench needs a GPU, and torch finds none. `tuner sweep` can estimate.")
    if find_target(target_name) != present:
        raise Unavailable(f"bench times the GPU that is present, which is {present}.")
    return Gpu(torch.cuda.current_device(), present)


def bench(
    workload: Workload,
    gpu: Gpu,
    *,
    db: Where = None,
    eager: bool = False,
    peers: bool = False,
    on_result: Callable[[BenchResult | SkippedProblem], object] = lambda result: None,
) -> Bench:
    """`on_result` hears of each problem as it ends. This configures dispatch for the process."""
    tuner.configure(db=db, graphs=not eager, record_misses=False)
    run = _Run(gpu, workload, eager, installed_peers() if peers else {})
    results, skipped = [], []
    for problem in workload.problems:
        gpu.release_memory()
        try:
            with torch_settings(problem):
                results.append(run.measure(problem))
        except RuntimeError as error:  # Too little memory, or nothing that can run it.
            gpu.synchronize()  # Raises if the GPU is beyond further use.
            skipped.append(SkippedProblem(str(problem), summary(error)))
            on_result(skipped[-1])
        else:
            on_result(results[-1])
    where = environment.describe(gpu, "eager" if eager else "graph", run.readings, run.ceilings)
    return Bench(where, results, summarize(results), skipped)


@dataclass(frozen=True)
class _Rival:
    record: PeerResult
    sampler: Sampler | None = None


class _Run:
    def __init__(
        self, gpu: Gpu, workload: Workload, eager: bool, peers: Mapping[str, Peer]
    ) -> None:
        self._gpu, self._groups, self._eager = gpu, workload.groups, eager
        self._rivals: dict[str, Peer] = {TORCH.family: lambda x: partial(twin, x), **peers}
        self.ceilings = measure_ceilings(gpu, workload.problems)
        self.readings = [gpu.reading()]

    def measure(self, problem: TensorProblem) -> BenchResult:
        gpu = self._gpu
        copies = timing.rotation(random_buffers(problem, gpu.device), gpu.target)
        earlier = tuner.choices()
        ours = self._sampler(partial(user_call, problem), copies)
        choice = _choice(problem, gpu.target.name, earlier)
        rivals = [self._rival(name, problem, copies) for name in self._rivals]
        samplers = [ours, *(rival.sampler for rival in rivals if rival.sampler)]
        mine, *others = interleave(samplers, BENCH, gpu.seconds)
        self.readings.append(gpu.reading())

        def timed(rival: _Rival) -> PeerResult:
            if rival.sampler is None:
                return rival.record
            theirs = others[samplers.index(rival.sampler) - 1]
            time_us = median_interval(theirs).median
            return replace(rival.record, time_us=time_us, speedup=speedup(mine, theirs))

        torch_result, *peers = map(timed, rivals)
        time = median_interval(mine)
        measured = {"basis": "measured", "time_us": time.median, "torch_us": torch_result.time_us}
        return BenchResult(
            **vars(choice) | measured,
            group="fused" if problem.bias or problem.act else self._groups.get(problem, problem.op),
            noise_us=time.noise,
            speedup=torch_result.speedup,
            tflops=problem.flops / time.median / 1e6,
            gbps=problem.nbytes / time.median / 1e3,
            roofline_share=roofline_share(problem, time.median, self.ceilings),
            rounds=len(mine),
            peers=peers,
        )

    def _rival(self, name: str, problem: TensorProblem, copies: list[Tensors]) -> _Rival:
        try:
            start = self._gpu.seconds()
            bind = self._rivals[name](problem)
            bind(copies[0])()
            self._gpu.synchronize()
            tuning_s = self._gpu.seconds() - start
            return _Rival(PeerResult(name, tuning_s=tuning_s), self._sampler(bind, copies))
        except Unavailable as reason:
            return _Rival(PeerResult(name, detail=str(reason)))
        except Exception as error:  # Someone else's compiler, with exceptions of its own.
            return _Rival(PeerResult(name, detail=summary(error)))

    def _sampler(self, bind: Bind, copies: list[Tensors]) -> Sampler:
        return timing.calibrated_sampler(self._gpu, list(map(bind, copies)), eager=self._eager)


def _choice(problem: TensorProblem, target: str, earlier: list[Result]) -> Result:
    """What dispatch did with the call, which it may have posed as a simpler problem."""
    text, choices = str(problem), tuner.choices()
    found = [x for x in choices if x.problem == text] or [x for x in choices if x not in earlier]
    if found:
        return replace(found[0], problem=text)
    reason = "dispatch hands this call straight to torch"
    return Result(text, target, TORCH.family, None, "fallback", reason, None, None, 0)
