import argparse
from pathlib import Path

from mpi_ps.cli.options import add_overrides, add_ranks, on_own_ranks


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        type=Path,
        metavar="SOURCE",
        help="a graph's file, glob or folder; or a .toml config whose data to prepare",
    )
    parser.add_argument(
        "output",
        type=Path,
        nargs="?",
        metavar="FOLDER",
        help="to give as data.path later; without it, a config's data is prepared in its run.dir",
    )
    add_overrides(parser, "data.directed=true")
    add_ranks(parser)


def run(arguments: argparse.Namespace) -> int:
    if (arguments.ranks or 1) > 1:
        return on_own_ranks(arguments.ranks, ["prepare"], arguments.set, arguments.source, arguments.output)
    from mpi_ps.workflows.prepare import prepare

    for folder in prepare(arguments.source, arguments.output, arguments.set):
        print(f"prepared {folder}")
    return 0
