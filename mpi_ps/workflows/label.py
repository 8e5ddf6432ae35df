"""Labels texts with a run's classifier, or with a model file of fastText."""

from pathlib import Path

from mpi_ps.base.files import file_checksum
from mpi_ps.base.raw_config import data_settings
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.files.paths import Patterns, files_of
from mpi_ps.data.labelled.settings import LabelledSettings
from mpi_ps.data.labelled.texts import COLUMNS
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.classify import Classify
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.served import data_to_score
from mpi_ps.results.text.fasttext_file import read_classifier
from mpi_ps.results.text.labelling import Labeller, Selection


def _is_folder(output: Path | None) -> bool:
    return output is not None and (output.is_dir() or not (output.suffix or output.exists()))


def _write(
    labeller: Labeller, patterns: Patterns, model_id: str, request: Request, output: Path | None, form: str | None
) -> None:
    ranks = request.ranks
    paths = ranks.on_root(lambda: files_of(patterns))
    if output and ranks.on_root(lambda: _is_folder(output)):
        labeller.write_shards(paths, output, f".{form or 'csv'}", model_id, ranks)
    elif form:
        raise ConfigError("--format is that of the listings in a folder; a single file's name gives its own")
    else:
        labeller.write(paths, output, ranks)


def label_with_run(
    kind: Classify,
    checkpoint: Checkpoint,
    request: Request,
    selection: Selection,
    output: Path | None,
    form: str | None,
) -> None:
    data = kind.changed(request.set).config.data
    labeller = Labeller(kind.load(checkpoint), selection, data, checkpoint.facts[COLUMNS])
    patterns = data_to_score(request, data.test or data.valid, data.path)
    _write(labeller, patterns, checkpoint.index_checksum.decode().strip(), request, output, form)


def label_with_file(request: Request, selection: Selection, output: Path | None, form: str | None) -> None:
    if not request.data:
        raise ConfigError("a model file names no texts; give --data")
    data = data_settings(LabelledSettings, {"path": str(request.data)}, request.set)
    labeller = Labeller(read_classifier(request.run), selection, data, {})
    model_id = request.ranks.on_root(lambda: file_checksum(request.run) if _is_folder(output) else "")
    _write(labeller, data.path, model_id, request, output, form)
