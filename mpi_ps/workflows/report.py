"""The page about one run, or about several."""

from pathlib import Path

from mpi_ps.kinds import kind_of
from mpi_ps.training.report.page import comparison_page, report_page
from mpi_ps.workflows.compare import compare, runs_in


def page_about(paths: list[Path]) -> str:
    runs = [run for path in paths for run in runs_in(path)]
    if len(runs) == 1:
        return report_page(
            runs[0], lambda checkpoint: kind_of(checkpoint).pictures(checkpoint) if checkpoint.config else {}
        )
    title = paths[0].resolve().name if len(paths) == 1 else f"{len(runs)} runs"
    return comparison_page(title, compare(paths))
