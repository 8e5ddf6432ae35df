"""What a kind of model supplies: a job to train it, and the ways to use what the job saved."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.base.raw_config import Overrides, RawConfig
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.paths import MANIFEST, is_prepared, require_file
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Allocation, Engine, Strategy
from mpi_ps.results.view import View
from mpi_ps.training.config import Config
from mpi_ps.training.options import TrainerOptions

if TYPE_CHECKING:
    from mpi_ps.data.preview import Preview

C = TypeVar("C", bound=Config, covariant=True)


@dataclass
class Request:
    """What the user asks of a trained run. Each kind takes what applies to it."""

    run: Path
    set: list[str]
    data: Path | None = None
    labels: Path | None = None
    train_share: float = 0.5
    edges: Path | None = None
    similarity: Path | None = None
    analogies: Path | None = None
    restrict: int = 30_000
    arpa: Path | None = None
    weight: float | None = None
    tune: Path | None = None
    count: int | None = None
    ranks: Ranks = field(default_factory=Ranks)
    view: View = field(default_factory=View)

    @classmethod
    def of(cls, arguments: Any, ranks: Ranks | None = None) -> "Request":
        given = {name: value for name, value in vars(arguments).items() if name in cls.__dataclass_fields__}
        return cls(**given, ranks=ranks or Ranks(), view=View.asked_by(arguments))

    @property
    def names_data(self) -> bool:
        """Whether it gives anything to score a model on."""
        return any([self.data, self.labels, self.edges, self.similarity, self.analogies])


class Job:
    """A config with its data read and its sizes known. A workflow calls the methods in the order given here."""

    config: Config
    inputs: Inputs
    identity: dict[str, Any]  # What must not change on resume, by the name that an error gives it.
    facts: dict[str, Any]  # What a reader of the checkpoint needs to know.

    @property
    def total_steps(self) -> int:
        raise NotImplementedError

    def inherit(self, saved: Checkpoint | None) -> None:
        """Collective. Takes over ids, scaling or history from the run's checkpoint, or else from `model.init_from`."""

    def strategy(self, allocation: Allocation) -> Strategy:
        """Collective. Chooses how the job runs on these ranks."""
        raise NotImplementedError

    def smaller_model(self) -> str:
        """The way out for a job that does not fit in memory."""
        return "a smaller model"

    def require_samples(self) -> None:
        """Called on rank 0. Refuses a run that would train nothing."""

    def fixed_arrays(self) -> dict[str, Array]:
        """The weights that the model holds itself, and no engine does."""
        return {}

    def started(self, fixed_arrays: dict[str, Array]) -> None:
        """The engine has its first values, and those weights have moved to these arrays."""

    def warm_start(self, pieces: list[Piece]) -> None:
        """Collective. Overwrites fresh weights with those of `model.init_from`, where that is set."""

    def trainer_options(self, engine: Engine, world: World) -> TrainerOptions:
        """Collective. `engine` is the one that this job's strategy started."""
        raise NotImplementedError

    def header(self) -> dict[str, Any]:
        """What each checkpoint says about the job."""
        facts = self.facts | {"sizes": self.data_sizes()}
        return {"config": self.config.model_dump(mode="json"), "identity": self.identity, "facts": facts}

    def data_sizes(self) -> dict[str, int]:
        """For the report: how many there are of each thing in the data."""
        raise NotImplementedError

    def finish(self) -> None:
        """Called on rank 0 once the run is finished and saved, and again by every rerun."""


class Kind(Generic[C]):
    schema: type[C]
    description: ClassVar[str]  # Of a family, for the error that a command gives on another family's run.

    def __init__(self, config: C) -> None:
        self.config = config

    def changed(self, overrides: Overrides) -> Self:
        raw_config = RawConfig(self.config.model_dump(mode="json"), overrides)
        return type(self)(raw_config.check(self.schema))

    def data_paths(self) -> list[Path]:
        """The files and folders of data that the config names."""
        raise NotImplementedError

    def other_paths(self) -> list[Path]:
        """What else a new run reads."""
        return []

    def require_inputs(self, run_dir: Path) -> None:
        """A quick look, before a job is queued. A run that has its data prepared needs the files no more."""
        data = [] if any(run_dir.glob(f"prepared/*/{MANIFEST}")) else self.data_paths()
        needed = list(data)
        if not checkpoint_folders(run_dir):
            needed += self.other_paths()
        for path in needed:
            if not path.is_dir():
                require_file(path)
        if data and not is_prepared(data[0]) and not checkpoint_folders(run_dir):
            self.preview().rows()

    def preview(self) -> "Preview":
        """How the training data will be read. It asks about what the first rows leave in doubt."""
        from mpi_ps.data.preview import preview_of  # A job imports only the readers of its kind.

        return preview_of(self.config.data)

    def require_outputs(self) -> None:
        """Refuses a run whose results could not be written."""

    def job(self, inputs: Inputs) -> Job:
        raise NotImplementedError

    def store(self, data: Any, folder: Path) -> None:
        """Prepares data that is in memory, for `fit`."""
        raise NotImplementedError

    def load(self, checkpoint: Checkpoint) -> Any:
        """The trained model, whole in this process."""
        raise NotImplementedError

    def load_whole(self, checkpoint: Checkpoint) -> Any:
        """Like `load`, for a run that is about to be deleted."""
        return self.load(checkpoint)

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        raise NotImplementedError

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        """Returns the files written."""
        raise NotImplementedError

    def pictures(self, checkpoint: Checkpoint) -> dict[str, Callable[[Any], None]]:
        """For the report: by title, a function that draws on Matplotlib's axes."""
        return {}
