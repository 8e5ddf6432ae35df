import argparse
from pathlib import Path

from mpi_ps.cli.options import add_scoring, print_values


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, one checkpoint's, or a file of vectors")
    add_scoring(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.training.report.metrics import read_metrics
    from mpi_ps.training.report.trivial import verdict_on
    from mpi_ps.workflows.evaluate import evaluate
    from mpi_ps.workflows.sharing import shared_work

    with shared_work() as ranks:
        scores = evaluate(Request.of(arguments, ranks))
    if ranks.is_root:
        print_values(scores, arguments.json)
        records = read_metrics(arguments.run) if arguments.run.is_dir() else []
        if verdict := verdict_on(scores, records):
            verdict.log()
