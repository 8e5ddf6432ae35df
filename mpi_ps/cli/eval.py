import argparse
from pathlib import Path

from mpi_ps.cli.options import add_json, add_overrides, add_run, print_values


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--labels", type=Path, help="node classification: lines of an id and its labels")
    parser.add_argument("--train-share", type=float, default=0.5, help="of the labelled nodes (%(default)s)")
    parser.add_argument("--edges", type=Path, help="link prediction: held-out edges (default: those of data.holdout)")
    add_overrides(parser, "data.encoding=cp1252, for reading these files")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.evaluation import Request, evaluate

    request = Request(**{name: getattr(arguments, name) for name in Request.__dataclass_fields__})
    print_values(evaluate(request), arguments.json)
