import argparse
from pathlib import Path

from mpi_ps.cli.options import add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-o", "--output", type=Path, help="(default: RUN/report.html)")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.base.files import text_output
    from mpi_ps.kinds import kind_of
    from mpi_ps.training.report.page import report_page

    page = report_page(arguments.run, lambda checkpoint: kind_of(checkpoint).pictures(checkpoint))
    path = arguments.output or arguments.run / "report.html"
    with text_output(path) as out:
        out.write(page)
    print(f"wrote {path}")
