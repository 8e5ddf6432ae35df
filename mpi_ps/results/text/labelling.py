"""Labels files of texts: into one listing, or into a folder with a listing for each shard."""

import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.compression import plain_name
from mpi_ps.base.files import refresh, sync, write_json
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.paths import named, require_file, visible
from mpi_ps.data.labelled.columns import NoTexts
from mpi_ps.data.labelled.reader import LabelledReader, TextPart
from mpi_ps.data.labelled.settings import NOT_READING, LabelledSettings
from mpi_ps.errors import ConfigError
from mpi_ps.models.text_classifier import likeliest
from mpi_ps.results.listing import NamedColumns, write_listing
from mpi_ps.results.parts import map_parts
from mpi_ps.results.text.classifier import TextClassifier

log = logging.getLogger(__name__)

RECORD = "_labelled.json"  # In a folder of listings: what made them. Readers of parts skip such a name.
FINISHED = "_SUCCESS"


@dataclass
class Selection:
    """Which labels of a text are listed, and with which of its fields."""

    count: int = 1
    threshold: float = 0.0
    labels: list[str] = field(default_factory=list)  # Only these compete. Empty for all.
    kept: list[str] = field(default_factory=list)


@dataclass
class _NumberedPart:
    texts: TextPart
    first: int  # The number of its first text in its file, from 1.
    file: str | None  # Where one listing has several.


class Labeller:
    def __init__(
        self, model: TextClassifier, selection: Selection, settings: LabelledSettings, trained: Mapping[str, Any]
    ) -> None:
        self.model = model
        self.selection = selection
        self.settings = settings
        self.trained = trained
        self.candidates = np.array([model.number_of(label) for label in selection.labels], np.int64)
        self.names = np.array(model.labels, object)

    def _best(self, chances: Array) -> tuple[Array, Array]:
        if len(self.candidates):
            labels = self.candidates[likeliest(chances[:, self.candidates], self.selection.count)]
        else:
            labels = likeliest(chances, self.selection.count)
        return labels, np.take_along_axis(chances, labels, axis=1)

    def _columns(self, part: _NumberedPart) -> NamedColumns:
        found = [self._best(chances) for chances in self.model.chances_by_part(part.texts.lines)]
        labels, chances = map(np.concatenate, zip(*found, strict=True))
        is_listed = chances >= self.selection.threshold
        texts, _ = np.nonzero(is_listed)
        columns: dict[str, Any] = {"file": [part.file] * len(texts)} if part.file else {}
        if not part.texts.has_id:
            columns["row"] = part.first + texts
        for name, cells in part.texts.kept.items():
            columns[name] = [cells[text] for text in texts.tolist()]
        return columns | {"prediction": self.names[labels[is_listed]].tolist(), "chance": chances[is_listed]}

    def _parts(self, paths: list[Path]) -> Iterator[_NumberedPart]:
        for path in paths:
            first = 1
            try:
                reader = LabelledReader([path], self.settings, needs_labels=False, trained=self.trained)
            except NoTexts:
                continue
            for texts in reader.parts(self.selection.kept):
                yield _NumberedPart(texts, first, str(path) if len(paths) > 1 else None)
                first += texts.lines.count(b"\n")

    def write(self, paths: list[Path], output: Path | None, ranks: Ranks) -> None:
        """Collective. Every rank reads all the files, and labels its share of their parts."""
        parts = self._parts(paths)
        first = next(parts, None)
        if not first:
            raise NoTexts(f"{named(paths)}: no texts found; give a file with one on each row")
        write_listing(output, self._columns, chain([first], parts), "labelling", ranks)

    def write_shards(self, paths: list[Path], folder: Path, suffix: str, model_id: str, ranks: Ranks) -> None:
        """Collective. A rank takes whole shards, and each listing appears whole, so a rerun does only the rest."""
        recipe = {"model": model_id, "suffix": suffix, "reading": self.settings.deciding(*NOT_READING, "errors")}
        waiting = ranks.on_root(partial(_waiting_shards, paths, folder, suffix, recipe | asdict(self.selection)))
        log.info(f"{len(waiting):,} of {len(paths):,} shards are still to be labelled")

        def write_shard(shard: tuple[Path, Path]) -> None:
            source, listing = shard
            refresh(listing.parent)
            with suppress(NoTexts):  # An empty shard gets no listing.
                self.write([source], listing, Ranks(quiet=True))
                sync(listing)

        list(map_parts(ranks, write_shard, waiting, "labelling"))
        ranks.on_root((folder / FINISHED).touch)


def _listing_paths(paths: list[Path], folder: Path, suffix: str) -> list[Path]:
    """Shards of one name, as partitions have them, keep their folders."""
    listings = [folder / f"{plain_name(path).name}{suffix}" for path in paths]
    if len(set(listings)) < len(listings):
        common = os.path.commonpath([path.absolute().parent for path in paths])
        listings = [folder / f"{path.absolute().relative_to(common)}{suffix}" for path in paths]
    return listings


def _waiting_shards(paths: list[Path], folder: Path, suffix: str, recipe: dict[str, Any]) -> list[tuple[Path, Path]]:
    """Each with its listing. The largest come first, so that the ranks of a round have equally much to do."""
    for path in paths:
        require_file(path)
    folder.mkdir(parents=True, exist_ok=True)
    refresh(folder)
    record = folder / RECORD
    earlier = json.loads(record.read_bytes()) if record.exists() else None
    if visible(folder) and (earlier is None or earlier["recipe"] != json.loads(json.dumps(recipe))):
        raise ConfigError(
            f"{folder} holds other files, or the labels of another model or of other options; choose a new folder"
        )
    (folder / FINISHED).unlink(missing_ok=True)
    stamps = earlier["shards"] if earlier else {}
    waiting = []
    for path, listing in zip(paths, _listing_paths(paths, folder, suffix), strict=True):
        name = str(listing.relative_to(folder))
        stamp = [path.stat().st_size, path.stat().st_mtime_ns]
        if stamps.get(name) != stamp:  # It is new, or has changed since it was labelled.
            listing.unlink(missing_ok=True)
            stamps[name] = stamp
        if not listing.exists():
            listing.parent.mkdir(parents=True, exist_ok=True)
            waiting.append((stamp[0], path, listing))
    write_json(record, {"recipe": recipe, "shards": stamps})
    return [(path, listing) for _, path, listing in sorted(waiting, reverse=True)]
