"""How files will be read, from their first rows alone."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.raw_config import data_settings
from mpi_ps.base.settings import Settings
from mpi_ps.data.corpus.reader import TextReader
from mpi_ps.data.corpus.settings import CorpusSettings, WordTextSettings
from mpi_ps.data.corpus.text_field import has_text_field
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.head import Head, Note
from mpi_ps.data.files.paths import Patterns, files_of, matches, plain_suffix
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.graph.edge_list import EdgeList
from mpi_ps.data.graph.edge_parts import EdgePart
from mpi_ps.data.graph.ends import EDGES, users_and_items
from mpi_ps.data.graph.feedback import Feedback, Tally
from mpi_ps.data.graph.labels import label_head
from mpi_ps.data.graph.readers import edge_reader
from mpi_ps.data.graph.settings import GraphSettings, PairSettings, ScoringSettings, TripleSettings
from mpi_ps.data.graph.triples import TripleList, look_like_triples
from mpi_ps.data.labelled.reader import PREFIX, LabelledReader
from mpi_ps.data.labelled.settings import LabelledSettings
from mpi_ps.data.prepared import split_names
from mpi_ps.data.table.columns import ColumnReader
from mpi_ps.data.table.readers import table_reader
from mpi_ps.data.table.roles import TABLES
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.sources import any_split
from mpi_ps.kernels import native

ROWS = 5


@dataclass
class Preview:
    kind: str
    files: list[Path]
    notes: list[Note]
    rows: Callable[[], list[list[str]]]  # The first has the headings. It may find a fault that the notes explain.
    keys: dict[str, Any] = field(default_factory=dict)  # Of the data section, that spell the reading out.


def _parts(reader: EdgeList) -> Iterator[EdgePart]:
    parts = (part for file_range in reader.head.file_ranges() for part in reader.parts(file_range))
    return (part for part in parts if part.edge_count)


def _edges(reader: EdgeList) -> list[list[str]]:
    rows = [["source", "target", "weight"]]
    if part := next(_parts(reader), None):
        part = part.tagged(reader.users) if reader.users is not None and reader.overlap else part
        ends = part.edges(np.arange(len(part.spans)))[:ROWS]
        ids = iter(split_names(native.join_spans(part.text, part.spans[ends.ravel()])[0]))
        rows += [
            [next(ids), next(ids), "1" if part.weights is None else f"{part.weights[i]:g}"] for i in range(len(ends))
        ]
    return rows


def _graph(settings: Any) -> Preview:
    reader = edge_reader(paths := files_of(settings.path), settings)
    directed = Note("directed", "yes" if settings.directed and not reader.symmetric else "no", "data.directed")
    return Preview("graph", paths, [*reader.notes(), directed], lambda: _edges(reader), reader.keys())


def _pairs(settings: Any) -> Preview:
    reader = edge_reader(paths := files_of(settings.path), settings.as_graph())
    reader.overlap = True  # Shows each id with its side.

    def rows() -> list[list[str]]:
        tally = Tally()
        for part in islice(_parts(reader), 1):
            tally.add(part)
        Feedback.of(tally, reader, settings)  # For its question.
        return _edges(reader)

    return Preview("pairs", paths, reader.pair_notes(), rows, reader.keys())


def _triples(settings: Any) -> Preview:
    reader = TripleList(paths := files_of(settings.path), settings)
    rows = [[row[i] for i in reader.columns if i < len(row)] for row in reader.head.body[:ROWS]]
    keys = {"columns": list(map(reader.head.reference, reader.columns))}
    return Preview("triples", paths, reader.head.notes(), lambda: [["head", "relation", "tail"], *rows], keys)


def _table(settings: Any) -> Preview:
    reader = table_reader(sources := any_split(settings.path, settings, "train"), settings)
    return Preview(
        "table",
        [source.path for source in sources],
        [*reader.notes(), Note("task", settings.task, "data.task")],
        reader.preview,
        reader.keys() if isinstance(reader, ColumnReader) else {},
    )


def _labels(settings: Any) -> Preview:
    head, key, columns, _ = label_head(paths := files_of(settings.path), settings)
    rows = [
        [*row[key : key + 1], " ".join(row[1:] if columns is None else [row[i] for i in columns if i < len(row)])]
        for row in head.body[:ROWS]
    ]
    return Preview("labels", paths, head.notes(), lambda: [["id", "labels"], *rows])


def _text(settings: Any) -> Preview:
    paths = files_of(settings.path)
    reader = TextReader(paths, settings)
    rules = settings.rules
    lines = rules.apply(reader.opening()).split("\n")
    notes = [*(reader.field.head.notes() if reader.field else ()), Note("words", "split at ASCII white space")]
    keys = {"text": reader.field.head.name(reader.field.column)} if reader.field else {}
    notes += [
        Note(key, str(value).lower(), f"data.{key}") for key, value in vars(rules).items() if hasattr(settings, key)
    ]
    rows = [
        [" | ".join(words[:12]) + " ..." * (len(words) > 12)]
        for line in lines[:100]
        if (words := re.findall(r"[^ \t\v\f]+", line[:2000]))
    ]
    return Preview("text", paths, notes, lambda: [["words"], *rows[:ROWS]], keys)


def _labelled(settings: Any) -> Preview:
    reader = LabelledReader(paths := files_of(settings.path), settings)
    keys = {key: found if len(found) > 1 else found[0] for key, found in reader.keys().items()}
    return Preview("labelled-text", paths, reader.notes(), reader.preview, keys)


KINDS: dict[str, tuple[type[Settings], Callable[[Any], Preview]]] = {
    "graph": (GraphSettings, _graph),
    "pairs": (PairSettings, _pairs),
    "triples": (TripleSettings, _triples),
    "table": (TableSettings, _table),
    "text": (WordTextSettings, _text),
    "labelled-text": (LabelledSettings, _labelled),
    "labels": (ScoringSettings, _labels),
}


def _likely_kind(patterns: Patterns, overrides: list[str]) -> str:
    keys = {text.partition("=")[0].removeprefix("data."): text for text in overrides}
    if "text" in keys:
        return "table" if "label" in keys else "text"
    for kind in ("graph", "table", "text"):  # Only one kind has some keys.
        if any(
            [name for name in ("graph", "table", "text") if key in KINDS[name][0].model_fields] == [kind]
            for key in keys
        ):
            return kind
    if plain_suffix(matches(patterns)[0]) in (".mtx", ".adjlist", ".adj"):
        return "graph"
    settings = data_settings(
        TableSettings, {"path": patterns}, [text for key, text in keys.items() if key in DelimitedSettings.model_fields]
    )
    sources = any_split(patterns, settings, "train")
    if sources[0].format != "csv":
        return "table"
    head = Head([source.path for source in sources], settings.model_copy(update={"quotes": False}), EDGES)
    if any(line.startswith(PREFIX) for line in head.sample.text[:1]):
        return "labelled-text"
    if look_like_triples(head):
        return "triples"
    if all(users_and_items(head.names)):
        return "pairs"
    if head.names and EDGES.known(head.names):
        return "graph"
    if (head.names and TABLES.known(head.names)) or any(
        "." in field and is_number(field) for row in head.body for field in row[:2]
    ):
        return "table"
    if head.sample.layout and has_text_field(head.names):
        return "text"
    ragged = len({len(row) for row in head.sample.rows}) > 2 and head.sample.dialect and not head.is_numeric(0)
    return "text" if ragged else "graph" if head.width <= (3 if head.names else 4) else "table"


def preview(patterns: Patterns, kind: str | None, overrides: list[str]) -> Preview:
    """Without `kind`, the one that the files look like."""
    schema, show = KINDS[kind or _likely_kind(patterns, overrides)]
    return show(data_settings(schema, {"path": patterns}, overrides))


def preview_of(settings: Settings) -> Preview:
    """Of a config's data."""
    if isinstance(settings, CorpusSettings):
        return _text(settings)
    return next(show for schema, show in KINDS.values() if isinstance(settings, schema))(settings)
