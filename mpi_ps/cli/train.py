import argparse
import time

from mpi_ps.cli.options import add_config, positive
from mpi_ps.cluster.mpi import launcher
from mpi_ps.errors import EXIT_RESUMABLE, ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("-n", "--ranks", type=positive, help="start this many ranks on this machine, without mpirun")
    parser.add_argument("--max-time", metavar="TIME", help="save and exit with 75 before this time, such as 90m")


def run(arguments: argparse.Namespace) -> int:
    started = time.monotonic()
    overrides = arguments.set + ([f"run.max_time={arguments.max_time}"] if arguments.max_time else [])
    if (arguments.ranks or 1) > 1:
        if launcher.announced()[1] > 1:
            raise ConfigError("-n starts the ranks itself; use either it or mpirun or srun")
        from mpi_ps.cluster.supervision.local_ranks import run_ranks

        return run_ranks(
            arguments.ranks, ["train", *(f"--set={value}" for value in overrides), "--", str(arguments.config)]
        )[0]
    from mpi_ps.workflows.train import run_job

    return 0 if run_job(arguments.config, overrides, started=started).finished else EXIT_RESUMABLE
