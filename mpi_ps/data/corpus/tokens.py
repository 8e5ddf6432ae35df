"""Text in prepared form: one number for each token and -1 for each line end, with words numbered commonest first.

Every word is kept, so a vocabulary is just the first so many, and changing its size needs no new preparation.
"""

import glob
import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.settings import Count
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import ArrayWriter, Prepared, is_prepared, join_names, save_arrays, write_prepared
from mpi_ps.data.text import TextSettings, name_spans, read_chunks, split_rows
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

LINE_END = -1
START, END, UNKNOWN = "<s>", "</s>", "<unk>"
MAX_WORDS = 2**31 - 2**27


class CorpusSettings(TextSettings):
    path: str | list[str]
    """A sentence or paragraph on each line: files or globs, plain or `.gz`; or a folder from `mpi-ps prepare`."""
    min_count: Count = 5
    """Rarer words are left out of the vocabulary."""
    max_vocabulary: Count | None = None
    """Keeps only this many of the commonest words."""

    def vocabulary_size(self, counts: Array) -> int:
        """Of words sorted by falling count."""
        if not (size := int((counts >= self.min_count).sum())):
            raise DataError(
                f"{self.path}: the vocabulary is empty, as no word occurs data.min_count = {self.min_count} times "
                f"(the commonest occurs {counts.max()}); lower data.min_count or give more text"
            )
        return min(size, self.max_vocabulary or size)


def text_files(patterns: str | list[str]) -> list[Path]:
    paths = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = [] if Path(pattern).exists() else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
        paths += [Path(name) for name in found if Path(name).is_file() or is_prepared(Path(name))] or [Path(pattern)]
    return paths


def prepare_corpus(paths: list[Path], encoding: str, folder: Path) -> dict[str, Any]:
    names, counts = native.NameTable(), np.zeros(1024, np.int64)
    marks = join_names([START, END])  # Text that already has them means the same as text that has not.
    names.number(marks, name_spans(marks), True)
    tokens, ends = ArrayWriter(folder, "tokens", np.int32), ArrayWriter(folder, "line_ends", np.int64)
    last = LINE_END
    for path in paths:
        for line, chunk in read_chunks(path, encoding, whole_lines=False):
            if len(names) > MAX_WORDS:
                raise DataError(f"{path}:{line}: over {MAX_WORDS:,} distinct words, which is the limit")
            rows = split_rows(path, line, chunk)
            ids = names.number(rows.text, rows.spans, True)
            ids = np.insert(
                ids, np.searchsorted(rows.spans[:, 0], np.flatnonzero(rows.text[: len(chunk)] == 10)), LINE_END
            )
            ids = np.concatenate([[last], ids[(ids > 1) | (ids == LINE_END)]])
            ids, last = ids[1:][(ids[1:] != LINE_END) | (ids[:-1] != LINE_END)], ids[-1]  # No empty lines.
            if len(names) > len(counts):
                counts = np.pad(counts, (0, len(names)))
            np.add.at(counts, ids[ids != LINE_END], 1)
            ends.append(tokens.rows + np.flatnonzero(ids == LINE_END))
            tokens.append(ids)
        if last != LINE_END:
            ends.append(np.array([tokens.rows]))
            tokens.append(np.array([last := LINE_END]))
    if len(names) == 2:
        raise DataError(f"{', '.join(map(str, paths[:3]))}: no words found; give text with spaces between its words")
    order = np.argsort(-counts[: len(names)], kind="stable")[:-2]
    renumbered = np.full(len(names) + 1, LINE_END, np.int32)
    renumbered[order] = np.arange(len(order))
    for part in chunks(tokens.rows, 4):
        mapped = np.load(tokens.path, "r+")
        mapped[part] = renumbered[mapped[part]]
    save_arrays(folder, ids=names.joined(order), counts=counts[order])
    log.info(
        f"{paths[0]}{' and others' * (len(paths) > 1)}: {tokens.rows - ends.rows:,} words, {len(order):,} distinct"
    )
    return {"tokens": tokens.rows, "lines": ends.rows}


def _write_sentences(data: Any, folder: Path) -> dict[str, Any]:
    with (path := folder / "sentences").open("w", encoding="utf-8") as out:
        out.writelines((line if isinstance(line, str) else " ".join(line)) + "\n" for line in data)
    facts = prepare_corpus([path], "utf-8", folder)
    path.unlink()
    return facts


def store_sentences(data: Any, folder: Path) -> None:
    write_prepared(folder, "corpus", partial(_write_sentences, data))


def load_corpus(patterns: str | list[str], encoding: str, inputs: Inputs) -> Prepared:
    def locate() -> Recipe:
        paths = text_files(patterns)
        return Recipe(paths, encoding, partial(prepare_corpus, paths, encoding))

    return inputs.prepared("corpus", [patterns, encoding], locate)
