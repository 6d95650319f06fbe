"""What the examples share: the three lines that adopt tuner, and a stopwatch around them."""

import sys

import torch
from torch.utils.benchmark import Timer

import tuner


@torch.no_grad()
def before_and_after(make_model, make_input, budget):
    if not torch.cuda.is_available():
        sys.exit("This example times a model on a GPU, and torch finds none.")
    with torch.device("cuda"):
        model, x = make_model().eval(), make_input()
    before = milliseconds(model, x)

    problems = tuner.capture(model, x)
    tuner.tune(problems, budget=budget)
    tuner.optimize(model)

    after = milliseconds(model, x)
    for way in before:
        ratio = before[way] / after[way]
        print(f"{way:9}{before[way]:8.3f} ms before,{after[way]:8.3f} ms after: {ratio:.2f}x")
    for choice in tuner.choices():
        print(f"{choice.problem}\n    {choice.config}: {choice.reason}")


def milliseconds(model, x):
    """The median time of a forward pass. The compiled model runs as a CUDA graph."""
    torch.compiler.reset()
    times = {}
    for way, run in ("eager", model), ("compiled", torch.compile(model, mode="reduce-overhead")):
        for _ in range(3):
            run(x)
        timer = Timer("run(x)", globals={"run": run, "x": x})
        times[way] = 1e3 * timer.blocked_autorange(min_run_time=1).median
    return times
