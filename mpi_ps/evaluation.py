"""Using a trained run on the user's files: scores, predictions, and the replay of its update log."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mpi_ps import jobs
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, newest_good, open_run
from mpi_ps.config import Draft
from mpi_ps.data.batches import Dataset
from mpi_ps.data.edge_readers import GraphSettings
from mpi_ps.data.objects import load_splits
from mpi_ps.data.table import Table
from mpi_ps.data.table_sources import any_split
from mpi_ps.dense.shard import Shard
from mpi_ps.dense.update_log import replay
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.jobs.base import Inputs
from mpi_ps.jobs.tables import prepared_table
from mpi_ps.params import settle_params
from mpi_ps.placement import Slices
from mpi_ps.results import node_scores, word_scores
from mpi_ps.results.embeddings import Embeddings
from mpi_ps.results.export import export_weights
from mpi_ps.results.language_model import LanguageModel
from mpi_ps.results.predictor import Predictor, Trained
from mpi_ps.settings import Settings

T = TypeVar("T")

_NAMES = {
    Embeddings: "embeddings",
    Predictor: "a model of table data",
    LanguageModel: "a language model",
    Trained: "a model on the parameter server",
}


@dataclass
class Request:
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

    @classmethod
    def of(cls, arguments: Any) -> "Request":
        return cls(**{name: value for name, value in vars(arguments).items() if name in cls.__dataclass_fields__})


class _Reading(Settings):
    data: GraphSettings


def load_as(kind: type[T], checkpoint: Checkpoint, overrides: list[str], purpose: str) -> tuple[T, Any]:
    model, config = jobs.load(checkpoint, overrides)
    if not isinstance(model, kind):
        raise ConfigError(
            f"{purpose} needs {_NAMES[kind]}, and {checkpoint.folder.parents[1]} is a {config.model.kind} run"
        )
    return model, config


def language_model(request: Request, purpose: str, checkpoint: Checkpoint | None = None) -> LanguageModel:
    model, config = load_as(LanguageModel, checkpoint or open_run(request.run), request.set, purpose)
    model._data = config.data.model_dump()
    if arpa := request.arpa or (config.model.backoff if request.tune or request.weight is not None else None):
        model.interpolate(arpa, request.weight, request.tune)
    elif request.tune or request.weight is not None:
        raise ConfigError("--tune and --weight need a back-off model; give --arpa")
    return model


def _data_path(request: Request, data: dict[str, Any]) -> Path:
    path = request.data or data["test"] or data["valid"] or data["path"]
    if not request.data and not (data["test"] or data["valid"]) and not (isinstance(path, str) and Path(path).is_dir()):
        raise ConfigError("the run names no test or validation data; give --data")
    return Path(path)


@contextmanager
def _table(request: Request, checkpoint: Checkpoint, purpose: str) -> Iterator[tuple[Predictor, Dataset]]:
    data = checkpoint.config["data"]
    if data.get("format") == "python" and not (request.data and request.data.exists()):
        splits = load_splits(str(request.data or data["path"]))
        yield (
            load_as(Predictor, checkpoint, request.set, purpose)[0],
            splits.get("test") or splits.get("valid") or splits["train"],
        )
        return
    overrides = [f"data.path={request.data}", f"data.labels={request.labels or ''}"] if request.data else []
    model, config = load_as(Predictor, checkpoint, ["data.format=auto", *overrides, *request.set], purpose)
    source = any_split(_data_path(request, data), config.data, "test")
    with tempfile.TemporaryDirectory() as scratch:
        prepared = prepared_table(source, config.data, model._terms.info.features, Inputs(Path(scratch)))
        yield model, Table(prepared, model._terms, source.path, labelled=purpose != "predict")


def predict(request: Request, output: Path | None) -> None:
    with _table(request, open_run(request.run), "predict") as (model, table):
        model._write(table, output)


def evaluate(request: Request) -> dict[str, float]:
    checkpoint = open_run(request.run)
    if "vectors" in checkpoint.facts:
        return _score_vectors(checkpoint, request)
    if request.edges or request.similarity or request.analogies:
        raise ConfigError(f"--edges, --similarity and --analogies score embeddings; give --data for {request.run}")
    if "terms" not in checkpoint.facts or request.arpa:
        return language_model(request, "--arpa", checkpoint).evaluate(_data_path(request, checkpoint.config["data"]))
    with _table(request, checkpoint, "eval") as (model, table):
        return model._evaluate(table) | {"examples": len(table)}


def _score_vectors(checkpoint: Checkpoint, request: Request) -> dict[str, float]:
    model, scores = Embeddings(checkpoint), dict[str, float]()
    reading = Draft({"data": {"path": str(request.edges)}}, request.set).check(_Reading).data
    if request.labels:
        if not 0 < request.train_share < 1:
            raise ConfigError("--train-share should be between 0 and 1")
        labels = node_scores.read_labels(request.labels, model, reading)
        vectors = model.vectors[[model.index[name] for name in labels]]
        scores |= node_scores.classify_nodes(vectors, list(labels.values()), request.train_share)
    if request.similarity:
        scores |= word_scores.similarity(model, request.similarity, reading)
    if request.analogies:
        scores |= word_scores.analogies(model, request.analogies, reading, request.restrict)
    if request.edges or checkpoint.facts["heldout"]:
        graph = node_scores.training_graph(checkpoint)
        if request.edges:
            scores |= node_scores.predict_links(checkpoint, model, node_scores.read_links(reading, model), graph)
        elif graph:
            scores |= node_scores.predict_links(checkpoint, model, graph["heldout"], graph)
        elif not scores:
            raise DataError(f"{request.run}: the prepared graph with the held-out edges is gone; run mpi-ps prepare")
    if not scores:
        raise ConfigError(
            "nothing to score; give --labels, --edges, --similarity or --analogies, or train with data.holdout"
        )
    return scores


def replay_log(run: Path, output: Path) -> tuple[int, int]:
    """Replays from the given checkpoint, or from a run's oldest; returns the first and last step."""
    folders = checkpoint_folders(run)[::-1]
    checkpoint = newest_good(run, folders) if folders else open_run(run, best=False)
    trained, config = load_as(Trained, checkpoint, [], "replay")
    if config.cluster.update_log != "disk":
        raise ConfigError(f'{run} kept no update log; train with cluster.update_log = "disk"')
    slices = Slices(settle_params(trained.model, {}))
    shard = Shard(slices, np.arange(len(slices)), config.optimizer)
    step = replay(checkpoint, shard)
    export_weights({name: shard.view(numbers)[1] for name, numbers in slices.of.items()}, output, None)
    return checkpoint.step, step
