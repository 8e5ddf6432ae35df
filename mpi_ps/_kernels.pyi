"""The types of the kernels. The file named above each one describes it and its arrays."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

# common.pxi
ROW_MULTIPLE: int

# simd.pxi
def best_level() -> int: ...

# gate.pxi
def next_ticket(counter: NDArray[Any]) -> int: ...
def publish(counters: NDArray[Any], i: int, value: int) -> None: ...
def reached(counters: NDArray[Any], i: int, value: int) -> bool: ...

class Gate:
    waited: float
    polls: int
    def __init__(self, counters: NDArray[Any], index: int, spin: float, eager: float) -> None: ...
    def arrive(self) -> None: ...
    def wait_briefly(self) -> bool: ...
    def is_open(self) -> bool: ...

# parcels.pxi
class Shelves:
    def __init__(self, shelves: NDArray[Any], starts: NDArray[Any], index: int) -> None: ...
    def put(self, words: NDArray[Any], lengths: NDArray[Any]) -> None: ...
    def needed(self) -> int: ...
    def take(self) -> tuple[NDArray[Any], NDArray[Any]]: ...

def wrap_parcels(words: NDArray[Any], lengths: NDArray[Any], sender: int, receivers: NDArray[Any]) -> NDArray[Any]: ...
def sort_parcels(
    parcels: NDArray[Any], pile_of: NDArray[Any], piles: int, unwrap: bool
) -> tuple[NDArray[Any], NDArray[Any]]: ...

# sampling.pxi
def fill_uniform(
    out: NDArray[Any], key: int, first_row: int, row_step: int, first_column: int, low: float, high: float
) -> None: ...
def to_dropout_mask(uniform: NDArray[Any], share: float) -> None: ...
def build_alias(weights: NDArray[Any], out: NDArray[Any]) -> None: ...
def draw_indices(alias: NDArray[Any], key: int, out: NDArray[Any]) -> None: ...
def draw_edges(
    edges: NDArray[Any],
    alias: NDArray[Any] | None,
    starts: NDArray[Any],
    stops: NDArray[Any],
    counts: NDArray[Any],
    key: int,
    out: NDArray[Any],
) -> None: ...
def shuffle_pairs(pairs: NDArray[Any], key: int) -> None: ...
def permute(places: NDArray[Any], count: int, key: int) -> None: ...

# binning.pxi
def bin_pairs(
    pairs: NDArray[Any],
    weights: NDArray[Any] | None,
    keys: NDArray[Any],
    bins: int,
    buckets: int,
    blocks: tuple[int, int],
    cursors: NDArray[Any],
    out: NDArray[Any] | None,
    out_weights: NDArray[Any] | None,
) -> None: ...

# walks.pxi
def walk(
    offsets: NDArray[Any],
    targets: NDArray[Any],
    alias: NDArray[Any] | None,
    starts: NDArray[Any],
    first: int,
    p: float,
    q: float,
    key: int,
    out: NDArray[Any],
) -> None: ...
def build_row_aliases(offsets: NDArray[Any], weights: NDArray[Any], out: NDArray[Any]) -> None: ...

# windows.pxi
def subsample(
    tokens: NDArray[Any], vocabulary: int, keep: NDArray[Any], key: int, first: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def window_bags(
    tokens: NDArray[Any], places: NDArray[Any], start: int, stop: int, window: int, key: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def window_pairs(
    tokens: NDArray[Any],
    places: NDArray[Any],
    start: int,
    stop: int,
    window: int,
    key: int,
    source_block: int,
    source_blocks: int,
    target_blocks: int,
) -> list[NDArray[Any]]: ...
def pad_bags(members: NDArray[Any], bags: NDArray[Any], width: int) -> NDArray[Any]: ...

# embedding.pxi
GROUP_SIZE: int

def to_coefficients(scores: NDArray[Any], count: int, rate: float, offset: float = 0) -> float: ...
def shrink_rows(table: NDArray[Any], rows: NDArray[Any], factor: float, frozen: NDArray[Any] | None) -> None: ...

class SampleKernel:
    def __init__(self, columns: int, k: int, capacity: int, touch_limit: float) -> None: ...
    def train(
        self,
        source: NDArray[Any],
        target: NDArray[Any],
        samples: NDArray[Any],
        negatives: NDArray[Any],
        rate: float,
        damped: bool,
        offset: float = 0,
    ) -> float: ...
    def freeze(self, sources: NDArray[Any] | None, targets: NDArray[Any] | None) -> None: ...
    def score(
        self,
        source: NDArray[Any],
        target: NDArray[Any],
        samples: NDArray[Any],
        negatives: NDArray[Any],
        out: NDArray[Any],
    ) -> None: ...
    def apply(self, coefficients: NDArray[Any]) -> None: ...

# bags.pxi
BAG_MARK_WORDS: int

class BagRounds:
    def __init__(
        self,
        gate: Gate,
        batch: SampleKernel,
        tables: NDArray[Any],
        rows: int,
        marks: NDArray[Any],
        copied: NDArray[Any],
    ) -> None: ...
    def run(
        self,
        members: NDArray[Any],
        bags: NDArray[Any],
        alias: NDArray[Any],
        key: int,
        rates: NDArray[Any],
        damped: bool,
    ) -> float: ...

# ranking.pxi
class SoftmaxKernel:
    def __init__(
        self,
        score: str,
        columns: int,
        batch: int,
        k: int,
        scale: float,
        penalty: float,
        length: float = 0,
        relation_weight: float = 0,
        relations: int = 0,
    ) -> None: ...
    def train(
        self,
        source: Any,
        target: Any,
        hubs: Any,
        relations: Any,
        samples: NDArray[Any],
        negatives: NDArray[Any],
        weights: NDArray[Any],
        rate: float,
    ) -> float: ...

# ngrams.pxi
def hash_ngrams(
    names: NDArray[Any], shortest: int, longest: int, buckets: int
) -> tuple[NDArray[Any], NDArray[Any]]: ...

# subwords.pxi
class Members:
    def __init__(self, table: NDArray[Any], starts: NDArray[Any], members: NDArray[Any]) -> None: ...
    def compose(self, words: NDArray[Any], out: NDArray[Any], places: NDArray[Any], first_column: int) -> None: ...
    def spread(
        self, words: NDArray[Any], changes: NDArray[Any], paces: NDArray[Any], limit_along: float, limit_across: float
    ) -> None: ...

def subtract_from_rows(rows: NDArray[Any], places: NDArray[Any], out: NDArray[Any], slots: NDArray[Any]) -> None: ...

# search.pxi
class Search:
    def __init__(
        self, queries: NDArray[Any], bounds: NDArray[Any], known: NDArray[Any], allowed: NDArray[Any] | None = None
    ) -> None: ...
    def keep_best(self, candidates: NDArray[Any], rows: range, scores: NDArray[Any], found: NDArray[Any]) -> None: ...
    def count(self, candidates: NDArray[Any], rows: range, scores: NDArray[Any], counts: NDArray[Any]) -> None: ...
    def answer_scores(self, candidates: NDArray[Any]) -> NDArray[Any]: ...

# links.pxi
def look_up_pairs(
    offsets: NDArray[Any], targets: NDArray[Any], pairs: NDArray[Any], counting: bool
) -> NDArray[Any]: ...

# runs.pxi
def sum_runs(out: NDArray[Any], sources: list[NDArray[Any]], runs: NDArray[Any]) -> None: ...
def mark_lines(flags: NDArray[Any], runs: NDArray[Any]) -> None: ...

# merging.pxi
def merge_rows(
    parts: list[tuple[NDArray[Any], NDArray[Any]]], member: int = 0, members: int = 1
) -> tuple[NDArray[Any], NDArray[Any]]: ...

# bfloat16.pxi
def to_bfloat16(values: NDArray[Any]) -> NDArray[Any]: ...
def from_bfloat16(values: NDArray[Any], out: NDArray[Any]) -> None: ...

# optimizers.pxi
def update(
    kind: str,
    memory: NDArray[Any],
    gradients: list[NDArray[Any]],
    runs: NDArray[Any],
    scales: NDArray[Any],
    scale: float,
    clip: float,
    rate: float,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    version: int,
) -> int: ...

# replicas.pxi
class TableCopy:
    change_words: int
    def __init__(self, values: NDArray[Any], rows: NDArray[Any]) -> None: ...
    def agree(self) -> None: ...
    def find_changes(self, master: int, masters: int, places: int, out: NDArray[Any]) -> int: ...
    def merge(self, changes: list[NDArray[Any]], most_gain: float, out: NDArray[Any]) -> int: ...
    def apply(self, merged: NDArray[Any], sent: NDArray[Any]) -> None: ...

# rows.pxi
def route_rows(
    rows: NDArray[Any], rows_per_slice: int, destination_of: NDArray[Any], destinations: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
def row_runs(
    rows: NDArray[Any], rows_per_slice: int, offsets: NDArray[Any], width: int, reading: bool
) -> NDArray[Any]: ...

# softmax.pxi
def cross_entropy(logits: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]: ...

# steps.pxi
class Updates:
    bad_step: int
    bad_param: int
    def __init__(
        self,
        memory: NDArray[Any],
        sizes: NDArray[Any],
        rates: NDArray[Any],
        scales: NDArray[Any],
        optimizers: list[tuple[str, float, float, float, float, float]],
        version: int,
    ) -> None: ...

# classes.pxi
def train_classes(
    states: list[NDArray[Any]],
    words: NDArray[Any],
    classes: NDArray[Any],
    weights: NDArray[Any],
    biases: NDArray[Any],
    weight_grads: NDArray[Any],
    bias_grads: NDArray[Any],
    updates: Updates | None = None,
) -> float: ...

# recurrent.pxi
def recur(
    weights: NDArray[Any], gates: NDArray[Any], before: NDArray[Any], starts: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def recur_back(
    back: NDArray[Any],
    gates: NDArray[Any],
    before: NDArray[Any],
    recalled: NDArray[Any],
    grad: NDArray[Any],
    starts: NDArray[Any],
    bptt: int,
) -> None: ...

# entries.pxi
SPARSE_SPECIAL_ROWS: int
SPARSE_EMPTY_ROW: int
SPARSE_BIAS_ROW: int

def gather_bags(
    columns: NDArray[Any],
    values: NDArray[Any] | None,
    starts: NDArray[Any],
    stops: NDArray[Any],
    features: int,
    scaling: NDArray[Any] | None,
) -> NDArray[Any]: ...
def count_bags(words: NDArray[Any], stride: int, lengths: NDArray[Any]) -> NDArray[Any]: ...

# splitting.pxi
class Splitter:
    def __init__(
        self, destination_of: NDArray[Any], place_of: NDArray[Any], destinations: int, place_step: int, row_step: int
    ) -> None: ...
    def split(
        self, words: NDArray[Any], stride: int
    ) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]: ...

def add_parts(records: NDArray[Any], bag_of: NDArray[Any], bags: int) -> NDArray[Any]: ...
def copy_to_parts(records: NDArray[Any], bag_of: NDArray[Any]) -> NDArray[Any]: ...

# sparse.pxi
SPARSE_MOST_ROWS: int

class SparseRows:
    record_floats: int
    def __init__(
        self,
        table: NDArray[Any],
        width: int,
        empty_row: int,
        bias_row: int,
        zeros: Callable[[tuple[int, ...]], NDArray[Any]],
    ) -> None: ...
    def add_up(self, words: NDArray[Any], stride: int, bags: int) -> NDArray[Any] | None: ...
    def release(self) -> None: ...
    def find_gradient(self, slopes: NDArray[Any]) -> None: ...
    def gradients(self) -> list[NDArray[Any]]: ...
    def update(self, updates: Updates, step: int, trained: NDArray[Any]) -> None: ...

def sparse_outputs(records: NDArray[Any], width: int) -> NDArray[Any]: ...
def sparse_slopes(
    records: NDArray[Any], width: int, loss: str, targets: NDArray[Any], weights: NDArray[Any] | None
) -> float: ...

# dense.pxi
class DenseKernel:
    def __init__(
        self,
        gate: Gate,
        memory: NDArray[Any],
        starts: list[int],
        widths: list[int],
        batch: int,
        activation: str,
        dropout: float,
        loss: str,
        shared: Callable[[tuple[int, ...]], NDArray[Any]],
        private: Callable[[tuple[int, ...]], NDArray[Any]],
    ) -> None: ...
    def run(self, x: NDArray[Any], targets: NDArray[Any], keys: NDArray[Any], updates: Updates) -> float: ...

# row_bags.pxi
def sum_bags(table: NDArray[Any], bags: Any) -> NDArray[Any]: ...
def spread_bags(gradient: NDArray[Any], bags: Any, slopes: NDArray[Any]) -> None: ...
def mean_weights(
    offsets: NDArray[Any], fields: NDArray[Any], values: NDArray[Any], field_count: int
) -> NDArray[Any]: ...
def gather_runs(items: NDArray[Any], starts: NDArray[Any], offsets: NDArray[Any]) -> NDArray[Any]: ...

# field_network.pxi
class FieldPass:
    def __init__(
        self,
        bags: Any,
        table: NDArray[Any],
        bias: NDArray[Any],
        layers: list[tuple[NDArray[Any], NDArray[Any] | None]],
        fields: int,
        hidden_count: int,
        cross_count: int,
        has_pairs: bool,
    ) -> None: ...
    def find_outputs(self) -> NDArray[Any]: ...
    def find_gradient(
        self,
        table_gradient: NDArray[Any],
        bias_gradient: NDArray[Any],
        gradients: list[tuple[NDArray[Any], NDArray[Any] | None]],
        loss: str,
        targets: NDArray[Any],
        importance: NDArray[Any] | None,
        dropout: float,
        key: int,
        first_example: int,
    ) -> float: ...

# histories.pxi
class HistoryPass:
    def __init__(
        self,
        table: NDArray[Any],
        weights: NDArray[Any],
        table_gradient: NDArray[Any],
        weight_gradient: NDArray[Any],
        scale: float,
        dropout: float,
        has_repeats: bool,
        key: int,
    ) -> None: ...
    def add_group(
        self,
        histories: NDArray[Any],
        targets: NDArray[Any],
        negatives: NDArray[Any],
        log_weights: NDArray[Any],
        first_example: int,
    ) -> float: ...

# labelled_text.pxi
def text_bags(
    text: NDArray[Any],
    spans: NDArray[Any],
    word_rows: NDArray[Any],
    bounds: NDArray[Any],
    end_row: int,
    shortest: int,
    longest: int,
    word_ngrams: int,
    bucket_rows: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
def to_chances(
    logits: NDArray[Any], sigmoids: bool, offsets: NDArray[Any] | None = None, labels: NDArray[Any] | None = None
) -> float: ...

# fields.pxi
def split_fields(
    text: NDArray[Any],
    separator: int,
    comments: bytes,
    row_width: int,
    quotes: bool,
    spans: NDArray[Any],
    rows: NDArray[Any],
) -> tuple[int, int, int, int, int]: ...
def parse_numbers(text: NDArray[Any], spans: NDArray[Any], out: NDArray[Any]) -> None: ...

# cells.pxi
def read_one_cell(text: bytes, notation: int) -> tuple[int, float]: ...

# profile.pxi
class Profiler:
    def __init__(self, counts: NDArray[Any], ranges: NDArray[Any], sketches: NDArray[Any]) -> None: ...
    def see_values(self, column: int, values: NDArray[Any], are_dates: bool) -> None: ...

def read_cells(
    text: NDArray[Any],
    spans: NDArray[Any],
    first: NDArray[Any],
    columns: NDArray[Any],
    notations: NDArray[Any],
    values: NDArray[Any] | None,
    profiler: Profiler | None,
    repeats: NDArray[Any] | None = None,
) -> None: ...

# categories.pxi
def name_categories(
    text: NDArray[Any],
    spans: NDArray[Any],
    first: NDArray[Any],
    marks: NDArray[Any],
    modes: NDArray[Any],
    separator: int,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]: ...
def loose_names(text: NDArray[Any], spans: NDArray[Any], are_marked: bool) -> tuple[NDArray[Any], NDArray[Any]]: ...
def first_rows(codes: NDArray[Any], entries: int) -> NDArray[Any]: ...
def look_up_codes(codes: NDArray[Any], numbers: NDArray[Any], out: NDArray[Any]) -> None: ...
def join_features(
    numbers: NDArray[Any],
    gaps: NDArray[Any],
    levels: NDArray[Any],
    names: NDArray[Any],
    features: NDArray[Any] | None,
    first: int,
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any] | None]: ...

# names.pxi
def hash_names(text: NDArray[Any], spans: NDArray[Any], buckets: int) -> NDArray[Any]: ...
def join_spans(
    text: NDArray[Any], spans: NDArray[Any], prefixes: list[bytes] | None = None, which: NDArray[Any] | None = None
) -> tuple[NDArray[Any], NDArray[Any]]: ...
def add_counts(counts: NDArray[Any], numbers: NDArray[Any]) -> None: ...

class NameTable:
    def peak_bytes(self, more: int) -> int: ...
    def stored(self) -> tuple[NDArray[Any], NDArray[Any]]: ...
    def __len__(self) -> int: ...
    def number(self, text: NDArray[Any], spans: NDArray[Any], add: bool) -> NDArray[Any]: ...
    def joined(self, order: NDArray[Any]) -> NDArray[Any]: ...

# libsvm.pxi
def parse_libsvm(
    text: NDArray[Any], labelled: bool, buckets: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], tuple[int, int, int, int]]: ...
