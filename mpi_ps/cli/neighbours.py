import argparse

from mpi_ps.cli.options import (
    add_count,
    add_filters,
    add_json,
    add_newcomers,
    add_output,
    add_reading,
    add_run,
    add_table,
    print_values,
)
from mpi_ps.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("name", nargs="?", metavar="WORD", help="a word or an id")
    parser.add_argument("--all", action="store_true", help="for every id")
    add_count(parser, 10)
    add_table(parser)
    add_output(parser)
    add_json(parser)
    add_filters(parser)
    add_newcomers(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.results.view import View
    from mpi_ps.workflows.evaluate import embeddings
    from mpi_ps.workflows.sharing import shared_work

    name, count = arguments.name, arguments.count
    if arguments.all == (name is not None) or (arguments.json and (arguments.all or arguments.output)):
        raise ConfigError("give either one id or --all; --json is for one id, without -o")
    with shared_work() as ranks:
        model = View.asked_by(arguments).of(embeddings(arguments.run, "neighbours", ranks), arguments.table)
        if arguments.all:
            model.neighbour_lists().write(arguments.output, count)
            return
        model.require_vector(name, f"vector in {arguments.run}")
        if arguments.output:
            model.write_neighbours(name, count, arguments.output)
        elif ranks.is_root:
            print_values(dict(model.neighbours(name, count)), arguments.json)
