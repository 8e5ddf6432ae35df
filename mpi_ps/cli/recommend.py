import argparse
import json

from mpi_ps.cli import options
from mpi_ps.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("user", nargs="?", metavar="USER", help="a user or a node (default: all of them)")
    parser.add_argument("--basket", nargs="+", metavar="ITEM", help="the items of any visitor, the latest last")
    options.add_baskets(parser)
    options.add_count(parser, 20)
    options.add_output(parser)
    options.add_json(parser)
    options.add_filters(parser, "seen")
    options.add_newcomers(parser)
    options.add_reading(parser)


def _print_popular(scores: dict[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"basis": "popular", "items": scores}))
        return
    print("popular items, as the model knows nothing that this visitor likes")
    options.print_values(scores, as_json)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.results.view import View
    from mpi_ps.workflows.evaluate import recommender
    from mpi_ps.workflows.sharing import shared_work

    user = arguments.user
    basket = arguments.basket
    is_for_one = user is not None or basket is not None
    if basket and (user is not None or arguments.baskets):
        raise ConfigError("--basket stands for one visitor; leave out the user and --baskets")
    if arguments.json and (not is_for_one or arguments.output):
        raise ConfigError("--json is for one user or basket, without -o")
    with shared_work() as ranks:
        model = View.asked_by(arguments).of(recommender(arguments.run, ranks))
        if not is_for_one:
            model.recommendation_lists().write(arguments.output, arguments.count)
            return
        if arguments.output:
            lists, rows, _ = model.lists_for(user, basket)
            lists.write(arguments.output, arguments.count, rows)
            return
        best = model.recommend(user, arguments.count, basket=basket)
    if ranks.is_root:
        show = _print_popular if best.basis == "popular" else options.print_values
        show(dict(best), arguments.json)
