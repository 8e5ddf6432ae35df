import argparse
from pathlib import Path

from mpi_ps.cli.options import add_backoff, add_overrides, add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("nbest", type=Path, metavar="NBEST", help="a Moses n-best list")
    parser.add_argument("-o", "--output", type=Path, help="(default: standard output)")
    parser.add_argument("--name", default="CSLM0", help="of the new feature, where features are named (%(default)s)")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--weights", type=Path, help="a weight for every feature and the new one, to total them anew")
    weights.add_argument("--feature-weight", type=float, default=1.0, help="else the total gains this much of it (1)")
    parser.add_argument("--best", action="store_true", help="write only the text of each id's best hypothesis")
    add_backoff(parser)
    add_overrides(parser, "model.backoff=lm.arpa")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.base.files import text_output
    from mpi_ps.kinds.contract import Request
    from mpi_ps.results.language.nbest import read_weights, rescore
    from mpi_ps.workflows.evaluate import language_scorer

    weights = read_weights(arguments.weights) if arguments.weights else arguments.feature_weight
    model = language_scorer(Request.of(arguments), "rescore")
    with text_output(arguments.output) as out:
        for ranked in rescore(model, arguments.nbest, arguments.name, weights):
            print(*([ranked[0][1]] if arguments.best else map(" ||| ".join, ranked)), sep="\n", file=out)
