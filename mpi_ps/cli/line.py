import argparse

from mpi_ps.cli.classic import add_shared, train_and_write


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, threads=1)
    parser.add_argument("-order", choices=["1", "2"], default="2", help="(%(default)s)")
    parser.add_argument("-samples", type=float, default=1, help="in millions (%(default)s)")
    parser.add_argument("-rho", default="0.025", help="the first learning rate (%(default)s)")


def run(arguments: argparse.Namespace) -> int:
    settings = {
        "model.order": arguments.order,
        "train.samples": f"{arguments.samples * 1e6:.0f}",
        "optimizer.lr": arguments.rho,
    }
    return train_and_write(arguments, "line", settings | {"data.directed": True, "data.comments": ""})
