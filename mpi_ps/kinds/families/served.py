"""What models on the parameter server share once they are trained: export, replay, and the data to score."""

from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, step_of
from mpi_ps.data.files.paths import Patterns
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.shard import Shard
from mpi_ps.engines.ps.update_log import replay
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Kind, Request
from mpi_ps.kinds.families.served_config import ServedConfig
from mpi_ps.models.contract import Model, Weights
from mpi_ps.models.params import resolve_params, served
from mpi_ps.results.weights import TrainedModel, export_pretrained, export_weights

C = TypeVar("C", bound=ServedConfig)


def _update_rule(config: ServedConfig) -> tuple[Any, Any]:
    """The settings that decide what a logged gradient does to the weights."""
    return config.optimizer.model_dump(exclude={"lr", "clip_norm"}), config.model.params


class ServedKind(Kind[C]):
    description = "a model on the parameter server"

    def other_paths(self) -> list[Path]:
        start = self.config.model.init_from
        return [Path(start)] if start else []

    def saved_model(self, checkpoint: Checkpoint) -> Model:
        """The model that a checkpoint's weights belong to."""
        raise NotImplementedError

    def trained(self, checkpoint: Checkpoint, whole: bool = True) -> TrainedModel:
        return TrainedModel(checkpoint, self.saved_model(checkpoint), self.config.model.params, whole)

    def in_data_units(self, checkpoint: Checkpoint, model: Model, weights: Weights) -> Weights:
        """The stored weights as users are given them."""
        return weights

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        if table:
            raise ConfigError("--table picks among an embedding's tables; leave it out to export all the weights")
        trained = self.trained(checkpoint)
        weights = self.in_data_units(checkpoint, trained.model, trained.weights)
        if form == "pretrained":
            return export_pretrained(trained.model, weights, path)
        return export_weights(trained.model.exported(weights), path, form)

    def replay(self, checkpoint: Checkpoint, output: Path) -> int:
        """Applies the update log to a checkpoint, and writes the weights. Returns the step reached."""
        if self.config.cluster.update_log != "disk":
            raise ConfigError(
                f'{checkpoint.folder.parents[1]} kept no update log; train with cluster.update_log = "disk"'
            )
        model = self.saved_model(checkpoint)
        params = resolve_params(model, self.config.model.params)
        slices = Slices(served(params))
        shard = Shard(slices, np.arange(len(slices)), self.config.optimizer)
        step = replay(checkpoint, shard, cache(partial(self._require_same_rule, checkpoint)))
        weights = {name: shard.view(numbers)[1] for name, numbers in slices.of.items()}
        weights |= {name: checkpoint.read(f"weights/{name}") for name, param in params.items() if param.is_local}
        export_weights(self.in_data_units(checkpoint, model, weights), output, None)
        return step

    def _require_same_rule(self, first: Checkpoint) -> None:
        """A log of format 1 does not say how its gradients were applied, so the run must not have changed that."""
        for folder in checkpoint_folders(first.folder.parents[1]):
            later = RawConfig(Checkpoint(folder).config).check(self.schema)
            if step_of(folder) > first.step and _update_rule(later) != _update_rule(self.config):
                raise ConfigError(
                    f"[optimizer] or model.params changed between {first.folder.name} and {folder.name}, and this "
                    f"older log does not record where; replay from {folder} instead"
                )


def refuse_vector_scores(request: Request) -> None:
    if request.edges or request.similarity or request.analogies:
        raise ConfigError(f"--edges, --similarity and --analogies score embeddings; give --data for {request.run}")


def data_to_score(request: Request, held_out: Patterns | None, training: Patterns) -> Patterns:
    """What the user names; else the run's test or validation data; else its folder of splits."""
    if request.data:
        return str(request.data)
    if held_out:
        return held_out
    if not (isinstance(training, str) and Path(training).is_dir()):
        raise ConfigError("the run names no test or validation data; give --data")
    return training
