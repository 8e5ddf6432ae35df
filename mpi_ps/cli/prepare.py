import argparse
from pathlib import Path

from mpi_ps.cli.options import add_overrides


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a graph file, or a .toml config whose data to prepare"
    )
    parser.add_argument(
        "output",
        type=Path,
        nargs="?",
        metavar="FOLDER",
        help="to give as data.path later; without it, a config's data is prepared in its run.dir",
    )
    add_overrides(parser, "data.directed=true")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.base.helper import promptly
    from mpi_ps.workflows.prepare import prepare

    for folder in promptly(lambda: prepare(arguments.source, arguments.output, arguments.set)):
        print(f"prepared {folder}")
