"""`tuner sweep`: tune a workload and store its winners."""

from typing import Annotated

import typer

from tuner.cli import inputs, options, output
from tuner.cli.output import Status
from tuner.kernels.errors import TunerError
from tuner.reports.results import result_tables


def register(app: typer.Typer) -> None:
    app.command()(sweep)


def sweep(
    problems: options.Problems = None,
    suites: options.Suites = None,
    tokens: options.Tokens = None,
    dtype: options.DType = None,
    trials: Annotated[
        int | None,
        typer.Option(metavar="N", help="For each problem, counting those already stored."),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For the whole workload: 90s, 10m, 1h30m.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes the search's choices.")] = 0,
    only: Annotated[
        str | None,
        typer.Option(metavar="CONFIG", help="Search within a partial config: staged:load=tma."),
    ] = None,
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="surrogate, tpe, random or exhaustive.")
    ] = "surrogate",
    target: options.TargetName = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Tune problems and store the winners. Run it again to resume."""
    workload = inputs.workload(problems, suites, tokens, dtype)

    import tuner.sweep
    from tuner.cli.progress import Meter
    from tuner.cli.watcher import Watcher
    from tuner.db.store import Store
    from tuner.devices import open_device
    from tuner.kernels.families import parse_partial
    from tuner.reports.summary import summary_lines

    within = None if only is None else parse_partial(only)
    wanted = tuner.sweep.Options(trials, tuner.sweep.parse_budget(budget), seed, within, strategy)
    with open_device(target) as device:
        store, meter = Store(db), Meter(len(workload.counts), "problems")
        watcher = Watcher(meter, device, store)
        try:
            with meter:
                summary = tuner.sweep.sweep(workload.counts, device, store, wanted, watcher)
        except KeyboardInterrupt:
            watcher.show_unfinished(as_json)
            raise

    for skipped in summary.skipped:
        tell = output.warn if summary.results else output.error
        tell(f"skipped {skipped.problem}: {skipped.reason}")
    if not summary.results:
        raise typer.Exit(Status.BAD_INPUT)
    output.answer(summary.results, result_tables(summary.results), as_json)
    output.console(stderr=as_json).print("", *summary_lines(summary, device.basis), sep="\n")
    if summary.store_error:
        raise TunerError(f"some of this work is not stored: {summary.store_error}")
