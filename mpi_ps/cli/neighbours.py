import argparse

from mpi_ps.cli.options import add_json, add_run, positive, print_values
from mpi_ps.errors import DataError


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("name", metavar="WORD", help="a word or a node's id")
    parser.add_argument("-k", "--count", type=positive, default=10, help="how many to print (%(default)s)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from difflib import get_close_matches

    from mpi_ps.workflows.evaluate import embeddings

    model = embeddings(arguments.run, "neighbours")
    if arguments.name not in model:
        close = get_close_matches(arguments.name, model.ids[:100_000], n=1)
        raise DataError(
            f"{arguments.name!r} has no vector in {arguments.run}" + "".join(f"; did you mean {c!r}?" for c in close)
        )
    print_values(dict(model.neighbours(arguments.name, arguments.count)), arguments.json)
