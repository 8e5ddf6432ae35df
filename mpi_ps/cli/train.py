import argparse
import sys
import time

from mpi_ps.cli.options import add_config, add_ranks, add_sweep, on_own_ranks
from mpi_ps.cluster.mpi import launcher
from mpi_ps.errors import EXIT_RESUMABLE, TrainingError


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_ranks(parser)
    parser.add_argument("--max-time", metavar="TIME", help="save and exit with 75 before this time, such as 90m")
    add_sweep(parser, "a run for each value, one after another, in RUN/task-N")


def _train(arguments: argparse.Namespace, overrides: list[str], started: float) -> int:
    from mpi_ps.workflows.train import run_job

    return 0 if run_job(arguments.config, overrides, started=started).finished else EXIT_RESUMABLE


def _sweep(arguments: argparse.Namespace, overrides: list[str], started: float) -> int:
    """A run that diverges says so, and the others go on. A stop ends the sweep, which the same command resumes."""
    from mpi_ps.cli.compare import print_comparison
    from mpi_ps.workflows.compare import compare
    from mpi_ps.workflows.sweeps import runs_of

    runs, code, speaks = runs_of(arguments.config, overrides, arguments.sweep), 0, launcher.rank() == 0
    for folder, settings in runs.items():
        try:
            if _train(arguments, settings, started):
                return EXIT_RESUMABLE
        except TrainingError as error:
            code = error.exit_code
            if speaks:
                print(f"mpi-ps: error: {folder}: {error}", file=sys.stderr, flush=True)
    if speaks:
        print_comparison(compare(list(runs)))
    return code


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    overrides = arguments.set + ([f"run.max_time={arguments.max_time}"] if arguments.max_time else [])
    if (arguments.ranks or 1) > 1:
        sweeps = [f"--sweep={sweep}" for sweep in arguments.sweep]
        return on_own_ranks(arguments.ranks, ["train", *sweeps], overrides, arguments.config)
    return (_sweep if arguments.sweep else _train)(arguments, overrides, started)
