"""Picks the reader for the files of a graph or of pairs."""

from pathlib import Path

from mpi_ps.data.files.header import Form
from mpi_ps.data.files.parquet import is_parquet
from mpi_ps.data.files.paths import named, plain_suffix
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.files.sample import MAX_TITLE_ROWS
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.files.text import opening
from mpi_ps.data.graph.edge_list import AdjacencyList, EdgeList, Grid
from mpi_ps.data.graph.ends import EDGES, is_ragged
from mpi_ps.data.graph.matrix_market import MatrixMarket
from mpi_ps.data.graph.settings import GraphSettings, OrderedSettings
from mpi_ps.errors import DataError

_READERS = {"matrix-market": MatrixMarket, "adjacency": AdjacencyList, "grid": Grid}


def _never(row: list[str]) -> bool:
    return False


def _format(path: Path, settings: GraphSettings) -> str:
    if settings.format != "auto" or is_parquet(path):
        return settings.format
    if opening(path, settings.encoding)[:20].lower().lstrip("%").startswith("matrixmarket"):
        return "matrix-market"
    return {".mtx": "matrix-market", ".adjlist": "adjacency", ".adj": "adjacency"}.get(plain_suffix(path), "edges")


def _lists_items_in_order(head: Tabular, settings: GraphSettings) -> bool:
    """Rows of many lengths can be nothing else."""
    is_open = settings.format == "auto" and not settings.columns
    return isinstance(settings, OrderedSettings) and is_open and bool(head.body) and is_ragged(head)


def edge_reader(paths: list[Path], settings: GraphSettings) -> EdgeList:
    """Decides, from the first rows, how all are read."""
    form = _format(paths[0], settings)
    if form == "matrix-market":
        head = Tabular(paths, settings.model_copy(update={"header": True, "comments": "%#"}), Form(2, _never))
    elif form == "grid":
        head = Tabular(paths, settings, Form(0, _never), by_name=True)
    else:
        head = Tabular(paths, settings, EDGES, any(isinstance(choice, str) for choice in settings.columns))
    if form == "edges" and _lists_items_in_order(head, settings):
        form = "adjacency"
    if form == "adjacency" and settings.header is None:
        later = [field for row in head.sample.rows[MAX_TITLE_ROWS:] for field in row]
        if not (later and all(map(is_number, later))):  # Its rows differ anyway, so only numbers can show up a header.
            head = Tabular(paths, settings.model_copy(update={"header": False}), EDGES)
    if not (head.titles if form == "matrix-market" else head.body):
        raise DataError(f"{named(paths)}: no edges found; each line should hold two ids and, optionally, a weight")
    if form in _READERS and settings.split_at:
        raise DataError(f"{named(paths)}: data.split_at needs an edge on each row, with its time; unset it")
    return _READERS.get(form, EdgeList)(head, settings)
