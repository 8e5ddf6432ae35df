import argparse
from pathlib import Path

from mpi_ps.cli.options import add_allow, add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("output", type=Path, metavar="FILE", help="for the weights: .npz, .h5 or .safetensors")
    add_allow(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.workflows.evaluate import replay_log

    first, last = replay_log(arguments.run, arguments.output)
    print(f"replayed the log from step {first} to step {last}; wrote {arguments.output}")
