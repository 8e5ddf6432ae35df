"""The prepared data that one job reads."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mpi_ps.data.prepared import Builder, Prepared, cached, is_prepared, open_prepared, write_prepared
from mpi_ps.data.text import require_file


class Inputs:
    """Prepares data on one rank, in the run folder, unless it is prepared already."""

    def __init__(
        self,
        run_dir: Path,
        on_root: Callable[[Callable[[], Any]], Any] = lambda work: work(),
        output: Path | None = None,
    ) -> None:
        self.cache, self.on_root = run_dir / "prepared", on_root
        self.output = output  # A folder for the first data set, which is the one to train on.
        self.used: set[Path] = set()

    def prepared(self, kind: str, paths: Iterable[Path], options: Any, build: Builder) -> Prepared:
        def find() -> Prepared:
            sources = list(paths)
            if len(sources) == 1 and is_prepared(sources[0]):
                return open_prepared(sources[0], kind)
            for source in sources:
                require_file(source)
            if self.output and not self.used:
                return write_prepared(self.output, kind, build)
            return cached(self.cache, kind, sources, options, build)

        data: Prepared = self.on_root(find)
        self.used.add(data.folder.resolve())
        return data
