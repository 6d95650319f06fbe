"""`tuner shapes`: what a sweep would read from the same arguments."""

import typer

from tuner.cli import options, output
from tuner.kernels.errors import BadInput
from tuner.reports.terminal import Row, Table
from tuner.workloads import read_workload


def register(app: typer.Typer) -> None:
    app.command()(shapes)


def shapes(
    problems: options.Problems = None,
    suites: options.Suites = None,
    tokens: options.Tokens = None,
    dtype: options.DType = None,
    as_json: options.Json = False,
) -> None:
    """List the distinct problems in workloads, with their call counts."""
    if not problems and not suites:
        raise BadInput("name a problem, a workload file or a --suite.")
    workload = read_workload(problems or (), suites=suites or (), tokens=tokens, dtype=dtype)
    counts = workload.counts
    if as_json:
        output.show_json(
            [
                {"problem": str(problem), "op": problem.op, "count": count, **problem.fields()}
                for problem, count in counts.items()
            ]
        )
    else:
        rows = [Row(str(problem), [str(count)]) for problem, count in counts.items()]
        output.show(Table("", ["problem", "count"], rows))
    if workload.skipped:
        output.note(workload.skipped_summary, "yellow")
