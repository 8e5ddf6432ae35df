import argparse

from mpi_ps.cli.options import add_count, add_filters, add_json, add_reading, add_run, print_values


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("head", metavar="HEAD", help="an entity, or '?' to ask for it")
    parser.add_argument("relation", metavar="RELATION")
    parser.add_argument("tail", metavar="TAIL", nargs="?", default="?", help="an entity, or '?' to ask for it")
    add_count(parser, 10)
    parser.add_argument("--new", action="store_true", help="leave out the triples that were trained on")
    add_json(parser)
    add_filters(parser, "typed")
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.results.view import View
    from mpi_ps.workflows.evaluate import knowledge_graph

    head, tail = (None if name == "?" else name for name in (arguments.head, arguments.tail))
    model = View.asked_by(arguments).of(knowledge_graph(arguments.run))
    best = model.complete(head, arguments.relation, tail, arguments.count, new=arguments.new)
    print_values(dict(best), arguments.json)
