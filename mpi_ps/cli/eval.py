import argparse
from pathlib import Path

from mpi_ps.cli.options import add_backoff, add_json, add_overrides, add_run, positive, print_values


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--data", type=Path, help="examples or text to score a model on (default: the run's test data)")
    parser.add_argument("--labels", type=Path, help="node classification: lines of an id and its labels")
    parser.add_argument("--train-share", type=float, default=0.5, help="of the labelled nodes (%(default)s)")
    parser.add_argument("--edges", type=Path, help="link prediction: held-out edges (default: those of data.holdout)")
    parser.add_argument("--similarity", type=Path, help="lines of two words and a score")
    parser.add_argument("--analogies", type=Path, help="lines of four words")
    parser.add_argument("--restrict", type=positive, default=30_000, help="analogies use this many words (%(default)s)")
    add_backoff(parser)
    add_overrides(parser, "data.encoding=cp1252, for reading these files")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.workflows.evaluate import evaluate

    print_values(evaluate(Request.of(arguments)), arguments.json)
