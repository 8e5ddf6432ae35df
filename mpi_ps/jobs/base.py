"""What each kind of job supplies: its config, its data and its engine."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.world import World
from mpi_ps.core import Array, Engine, Forecast, Piece
from mpi_ps.data.prepared import Builder, Prepared, cached, is_prepared, open_prepared, write_prepared
from mpi_ps.data.text import require_file
from mpi_ps.trainer import Course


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


def whole(name: str, data: Array) -> Piece:
    return Piece(name, data.shape, range(len(data)), data)


class Job:
    """Constructing one reads the data and settles the sizes; it needs no MPI."""

    total_steps: int
    updates: Iterable[Any] = ()
    identity: dict[str, Any]  # What must not change on resume, by the name that an error gives it.
    facts: dict[str, Any]  # What a reader of the checkpoint needs to know.

    def __init__(self, config: Any, inputs: Inputs) -> None:
        self.config, self.inputs = config, inputs

    def settings(self, *keys: str) -> dict[str, Any]:
        values = self.config.model_dump(mode="json")
        return {key: values[key.partition(".")[0]][key.partition(".")[2]] for key in keys}

    def probe(self) -> None:
        """Measures what `forecast` would otherwise estimate. It may take as long as a step."""

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        raise NotImplementedError

    def start(self, world: World) -> Engine:
        raise NotImplementedError

    def warm_start(self, pieces: list[Piece]) -> None:
        """Collective. Overwrites fresh weights with those of `model.init_from`, where that is set."""

    def course(self, header: dict[str, Any]) -> Course:
        raise NotImplementedError

    def finish(self) -> None:
        """Called on rank 0 once the run is finished and saved."""

    @classmethod
    def load(cls, checkpoint: Checkpoint, config: Any) -> Any:
        """The trained model, for use in one process."""
        raise NotImplementedError
