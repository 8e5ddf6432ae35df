"""The part of a graph that turns raw columns into features, as `data/table/encoding.py` does."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.prepared import split_names
from mpi_ps.data.schema import types
from mpi_ps.data.table.encoding import DAY_SECONDS, Encoding, Levels
from mpi_ps.data.table.examples import Preprocessing
from mpi_ps.results.onnx.graph import OnnxGraph

ITEMS = "items"  # The second axis of an input with several values in a row.
# What each type of column must be given as.
MEANINGS = {
    types.NUMBER: "a number, with 0.5 for 50%, 1 for true, and NaN where it is missing",
    types.DATE: "seconds since 1970 in UTC, or since midnight for a time of day; NaN where it is missing",
    types.CATEGORY: "text, spelled as in training",
    types.CODE: "the code as text, such as 7 and not 7.0",
    types.CASELESS: "text, with A to Z in lower case",
    types.CATEGORIES: "text, with {separator} between its values",
    types.LIST: "a row of texts, filled up with empty ones",
    types.WORDS: "a row of its words, cut at ASCII marks and spaces, in lower case, and filled up with empty ones",
}
HASHED = "a row of the buckets of its values as categories of column {number}, filled up with -1"

# The calendar repeats after 400 years. Counted from a first of March, only a year's last month varies in length.
ERA_DAYS = 146_097
DAYS_BEFORE_1970 = 719_468 + 100 * ERA_DAYS  # From a first of March so long ago that no day is before it.
SHIFT_SECONDS = DAYS_BEFORE_1970 * DAY_SECONDS


@dataclass
class FeatureBlock:
    """Some entries of each row. The feature -1 is no entry."""

    features: str  # (rows, any), int64
    field: int | None = None  # None where the features decide.
    values: str | None = None  # Like the features, but float. None for ones.


@dataclass
class GraphFeatures:
    numbers: str | None = None  # (rows, count), float: the first features, which every row has.
    count: int = 0
    blocks: list[FeatureBlock] = field(default_factory=list)


def _as_column(graph: OnnxGraph, tensor: str) -> str:
    return graph.apply("Unsqueeze", tensor, [1])


def _scaled(graph: OnnxGraph, numbers: str, shift: Any, factor: Any) -> str:
    """Doubles become floats, and a missing one 0."""
    scaled = graph.cast(graph.apply("Mul", graph.apply("Sub", numbers, shift), factor), np.float32)
    return graph.apply("Where", graph.apply("IsNaN", scaled), np.float32(0), scaled)


def _month(graph: OnnxGraph, days: str) -> str:
    """By a table of the month that each day of an era is in."""
    era = np.arange(ERA_DAYS) + np.datetime64("2000-03-01")
    months = (era.astype("datetime64[M]").astype(np.int64) % 12 + 1).astype(np.uint8)
    return graph.cast(graph.apply("Gather", months, graph.apply("Mod", days, ERA_DAYS)), np.int64)


def _level_features(graph: OnnxGraph, number: str, levels: Levels, start: int) -> str:
    is_missing = graph.apply("IsNaN", number)
    present = graph.apply("Where", is_missing, 0.0, number)
    if levels.part == "value":
        keys = graph.cast(present, np.int64)
        is_valid = graph.apply("Equal", graph.cast(keys, np.float64), number)
    else:
        seconds = graph.cast(graph.apply("Add", present, float(SHIFT_SECONDS)), np.int64)
        days = graph.apply("Div", seconds, DAY_SECONDS)
        is_valid = graph.apply("Not", is_missing)
        if levels.part == "hour":
            keys = graph.apply("Mod", graph.apply("Div", seconds, 3600), 24)
        elif levels.part == "weekday":
            keys = graph.apply("Add", graph.apply("Mod", graph.apply("Add", days, (3 - DAYS_BEFORE_1970) % 7), 7), 1)
        else:
            keys = _month(graph, days)
    features = graph.look_up(keys, list(map(int, levels.values)), start + np.arange(len(levels.values)))
    return graph.apply("Where", is_valid, features, -1)


def _signed_log(graph: OnnxGraph, number: str) -> str:
    size = graph.apply("Log", graph.apply("Add", graph.apply("Abs", number), 1.0))
    return graph.apply("Where", graph.apply("Less", number, 0.0), graph.apply("Neg", size), size)


def _of_numbers(graph: OnnxGraph, columns: list[str], encoding: Encoding) -> GraphFeatures:
    if not columns:
        return GraphFeatures()
    if not encoding.precise:  # Training saw them rounded.
        columns = [graph.cast(graph.cast(column, np.float32), np.float64) for column in columns]
    with_logs = [_signed_log(graph, column) if i in encoding.logs else column for i, column in enumerate(columns)]
    numbers = _scaled(graph, graph.apply("Concat", *with_logs, axis=1), encoding.shift, encoding.factor)
    found = GraphFeatures(numbers, len(columns))
    for feature, number in enumerate(encoding.gaps, len(columns)):
        found.blocks.append(
            FeatureBlock(graph.apply("Where", graph.apply("IsNaN", columns[number]), feature, -1), number)
        )
    for place, (levels, start) in enumerate(zip(encoding.levels, encoding.level_starts, strict=False)):
        features = _level_features(graph, columns[levels.number], levels, int(start))
        found.blocks.append(FeatureBlock(features, len(columns) + place))
    return found


def _spellings(role: str, names: list[str], features: Array) -> dict[str, int]:
    """ONNX cannot trim or lower a text, so the common other spellings are listed. A name that is no UTF-8 is not."""
    known = {name.replace("\r", "\n"): feature for name, feature in zip(names, features.tolist(), strict=True)}
    others: dict[str, int] = {}
    for name, feature in known.items():
        if role == types.CATEGORIES:
            others |= dict.fromkeys([f" {name}", f"{name} ", f" {name} "], feature)
        elif role == types.CASELESS and name.isascii():
            others |= dict.fromkeys([name.upper(), name.title(), name.capitalize()], feature)
    return {
        name: feature for name, feature in (others | known).items() if name == name.encode(errors="replace").decode()
    }


def _category_features(graph: OnnxGraph, name: str, role: str, known: dict[str, int], separator: str) -> str:
    meaning = MEANINGS[role].format(separator=separator)
    if role in (types.LIST, types.WORDS):
        cells = graph.add_input(name, str, [f"{name} {ITEMS}"], meaning)
    elif role == types.CATEGORIES:
        cells = graph.apply("StringSplit", graph.add_input(name, str, [], meaning), outputs=2, delimiter=separator)
    else:
        cells = _as_column(graph, graph.add_input(name, str, [], meaning))
    known = known or {"": -1}
    return graph.look_up(cells, list(known), np.array(list(known.values())))


def _of_encoding(graph: OnnxGraph, encoding: Encoding) -> GraphFeatures:
    names = np.array(
        [name[1:] for name in split_names(encoding.vocabulary)] if encoding.vocabulary is not None else [], object
    )
    first = encoding.first_category
    numbers = []
    categories: list[str] = []
    for name, role in zip(encoding.names, encoding.roles, strict=True):
        if role in types.VALUE_TYPES:
            numbers.append(_as_column(graph, graph.add_input(name, np.float64, [], MEANINGS[role])))
        elif encoding.buckets:
            buckets = graph.add_input(name, np.int64, [f"{name} {ITEMS}"], HASHED.format(number=len(categories)))
            categories.append(
                graph.apply("Where", graph.apply("Less", buckets, 0), -1, graph.apply("Add", buckets, first))
            )
        else:
            rows = np.flatnonzero(encoding.column_of_category == len(categories))
            known = _spellings(role, names[rows].tolist(), first + rows)
            categories.append(_category_features(graph, name, role, known, encoding.list_separator))
    found = _of_numbers(graph, numbers, encoding)
    first_field = len(numbers) + len(encoding.levels)
    found.blocks += [FeatureBlock(features, number) for number, features in enumerate(categories, first_field)]
    return found


def _of_sparse_rows(graph: OnnxGraph, preprocessing: Preprocessing, are_hashed: bool) -> GraphFeatures:
    count = preprocessing.info.features
    what = "the buckets of its LIBSVM indices" if are_hashed else "its LIBSVM indices"
    indices = graph.add_input("indices", np.int64, [ITEMS], f"a row of {what}, filled up with -1")
    values = graph.add_input("values", np.float32, [ITEMS], "a row of their values, filled up with 0")
    is_known = graph.apply("And", graph.apply("GreaterOrEqual", indices, 0), graph.apply("Less", indices, count))
    features = graph.apply("Where", is_known, indices, -1)
    if scaling := preprocessing.sparse_scaling:
        places = graph.look_up(features, scaling.features.tolist(), np.arange(len(scaling.features)))
        shift = graph.apply("Gather", np.append(scaling.shift, np.float32(0)), places)
        factor = graph.apply("Gather", np.append(scaling.factor, np.float32(1)), places)
        values = graph.apply("Mul", graph.apply("Sub", values, shift), factor)
    return GraphFeatures(blocks=[FeatureBlock(features, None, values)])


def _of_matrix(graph: OnnxGraph, preprocessing: Preprocessing) -> GraphFeatures:
    count = preprocessing.info.features
    if preprocessing.columns:
        inputs = [graph.add_input(name, np.float64, [], MEANINGS[types.NUMBER]) for name in preprocessing.columns]
        numbers = graph.apply("Concat", *(_as_column(graph, name) for name in inputs), axis=1)
    else:
        numbers = graph.add_input("x", np.float64, [count], "a row of the numbers, with NaN where one is missing")
    shift, factor = (np.array(values, np.float32) for values in (preprocessing.shift, preprocessing.factor))
    return GraphFeatures(_scaled(graph, graph.cast(numbers, np.float32), shift, factor), count)


def add_features(graph: OnnxGraph, preprocessing: Preprocessing, are_hashed: bool) -> GraphFeatures:
    """Adds the graph's inputs too."""
    if preprocessing.encoding:
        return _of_encoding(graph, preprocessing.encoding)
    if preprocessing.info.sparse and not preprocessing.shift:
        return _of_sparse_rows(graph, preprocessing, are_hashed)
    return _of_matrix(graph, preprocessing)
