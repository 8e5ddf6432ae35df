import argparse
from pathlib import Path

from mpi_ps.cli.options import add_allow, add_output, add_overrides, add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--data", type=Path, help="examples, with or without labels (default: the run's test data)")
    add_output(parser)
    add_overrides(parser, "data.separator=tab, for reading the data")
    add_allow(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.workflows.evaluate import predict
    from mpi_ps.workflows.sharing import shared_work

    with shared_work() as ranks:
        predict(Request.of(arguments, ranks), arguments.output)
