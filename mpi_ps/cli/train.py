import argparse
import time

from mpi_ps.cli.options import add_config, add_ranks, on_own_ranks
from mpi_ps.errors import EXIT_RESUMABLE


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_ranks(parser)
    parser.add_argument("--max-time", metavar="TIME", help="save and exit with 75 before this time, such as 90m")


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    overrides = arguments.set + ([f"run.max_time={arguments.max_time}"] if arguments.max_time else [])
    if (arguments.ranks or 1) > 1:
        return on_own_ranks(arguments.ranks, "train", overrides, arguments.config)
    from mpi_ps.workflows.train import run_job

    return 0 if run_job(arguments.config, overrides, started=started).finished else EXIT_RESUMABLE
