import argparse
from pathlib import Path

from mpi_ps.cli.options import add_overrides, add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--data", type=Path, help="examples, with or without labels (default: the run's test data)")
    parser.add_argument("-o", "--output", type=Path, help="a CSV or .parquet file (default: standard output)")
    add_overrides(parser, "data.separator=tab, for reading the data")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.workflows.evaluate import predict

    predict(Request.of(arguments), arguments.output)
