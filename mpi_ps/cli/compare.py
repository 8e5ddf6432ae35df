import argparse
import json
from pathlib import Path
from typing import Any

from mpi_ps.cli.options import add_scoring, print_table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="run folders, or the folder of a sweep")
    add_scoring(parser)


def print_comparison(runs: list[dict[str, Any]]) -> None:
    from mpi_ps.data.files.rows import shown

    def cell(value: Any) -> str:
        return "-" if value is None else shown(value if isinstance(value, str) else json.dumps(value))[1:-1]

    settings, scores = (list({name: 0 for run in runs for name in run[part]}) for part in ("settings", "scores"))
    rows = [
        [run["run"], *(cell(run["settings"].get(key)) for key in settings), run["state"], cell(run["step"])]
        + [f"{value:.4f}" if isinstance(value := run["scores"].get(name), float) else cell(value) for name in scores]
        for run in runs
    ]
    print_table(["run", *settings, "state", "step", *scores], rows, len(rows))


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.workflows.compare import compare
    from mpi_ps.workflows.sharing import shared_work

    arguments.run = Path()
    with shared_work() as ranks:
        runs = compare(arguments.runs, Request.of(arguments, ranks))
    if ranks.is_root and arguments.json:
        print(json.dumps({"runs": runs}))
    elif ranks.is_root:
        print_comparison(runs)
