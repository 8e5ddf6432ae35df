import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run folder, several, or a sweep's folder")
    parser.add_argument("-o", "--output", type=Path, help="(default: report.html in RUN; for several, in this folder)")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.base.files import text_output
    from mpi_ps.workflows.report import page_about

    page = page_about(arguments.runs)
    path = arguments.output or (arguments.runs[0] if len(arguments.runs) == 1 else Path()) / "report.html"
    with text_output(path) as out:
        out.write(page)
    print(f"wrote {path}")
