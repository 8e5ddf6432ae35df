import argparse

from mpi_ps.cli.options import add_count, add_json, add_output, add_run, print_values
from mpi_ps.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("user", nargs="?", metavar="USER", help="a user or a node (default: all of them)")
    add_count(parser, 20)
    add_output(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.workflows.evaluate import recommender
    from mpi_ps.workflows.sharing import shared_work

    user, count = arguments.user, arguments.count
    if arguments.json and (user is None or arguments.output):
        raise ConfigError("--json is for one user, without -o")
    with shared_work() as ranks:
        model = recommender(arguments.run, ranks)
        if user is None or arguments.output:
            rows = None if user is None else model.row_to_recommend_for(user)
            model.recommendation_lists().write(arguments.output, count, rows)
            return
        best = model.recommend(user, count)
    if ranks.is_root:
        print_values(dict(best), arguments.json)
