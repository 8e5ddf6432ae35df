from collections.abc import Callable
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

GROUP_SIZE: int
ROW_MULTIPLE: int
BAG_MARK_WORDS: int
SPARSE_OWNER_SLOTS: int
SPARSE_TURNS: int
SPARSE_MOST_ROWS: int

def best_level() -> int: ...

# gate.pxi
def next_ticket(counter: Array) -> int: ...
def publish(counters: Array, i: int, value: int) -> None: ...
def reached(counters: Array, i: int, value: int) -> bool: ...

class Gate:
    waited: float
    polls: int
    def __init__(self, counters: Array, index: int, spin: float, eager: float) -> None: ...
    def arrive(self) -> bool: ...
    def is_open(self) -> bool: ...

# sampling.pxi
def fill_uniform(
    out: Array, key: int, first_row: int, row_step: int, first_column: int, low: float, high: float
) -> None: ...
def to_dropout_mask(uniform: Array, share: float) -> None: ...
def build_alias(weights: Array, out: Array) -> None: ...
def draw_indices(alias: Array, key: int, out: Array) -> None: ...
def draw_edges(
    edges: Array, alias: Array | None, starts: Array, stops: Array, counts: Array, key: int, out: Array
) -> None: ...
def shuffle_pairs(pairs: Array, key: int) -> None: ...
def permute(places: Array, count: int, key: int) -> None: ...
def shrink_rows(table: Array, rows: Array, factor: float, frozen: Array | None) -> None: ...
def bin_pairs(
    pairs: Array,
    weights: Array | None,
    keys: Array,
    bins: int,
    buckets: int,
    blocks: tuple[int, int],
    cursors: Array,
    out: Array | None,
    out_weights: Array | None,
) -> None: ...

# embedding.pxi
def to_coefficients(scores: Array, count: int, rate: float, offset: float = 0) -> float: ...

class Batch:
    def __init__(self, columns: int, k: int, capacity: int, touch_limit: float) -> None: ...
    def train(
        self,
        source: Array,
        target: Array,
        samples: Array,
        negatives: Array,
        rate: float,
        damped: bool,
        offset: float = 0,
    ) -> float: ...
    def freeze(self, sources: Array | None, targets: Array | None) -> None: ...
    def score(self, source: Array, target: Array, samples: Array, negatives: Array, out: Array) -> None: ...
    def apply(self, coefficients: Array) -> None: ...

# bags.pxi
class BagRounds:
    def __init__(self, gate: Gate, batch: Batch, tables: Array, rows: int, marks: Array, copied: Array) -> None: ...
    def run(self, members: Array, bags: Array, alias: Array, key: int, rates: Array, damped: bool) -> float: ...

# optimizers.pxi
def update(
    kind: str,
    memory: Array,
    gradients: list[Array],
    runs: Array,
    scales: Array,
    scale: float,
    clip: float,
    rate: float,
    decay: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    version: int,
) -> int: ...
def sum_runs(out: Array, sources: list[Array], runs: Array) -> None: ...
def merge_rows(parts: list[tuple[Array, Array]], member: int = 0, members: int = 1) -> tuple[Array, Array]: ...
def to_bfloat16(values: Array) -> Array: ...
def from_bfloat16(values: Array, out: Array) -> None: ...
def mark_lines(flags: Array, runs: Array) -> None: ...

# softmax.pxi
def cross_entropy(logits: Array, targets: Array) -> Array: ...

# classes.pxi
def train_classes(
    states: list[Array],
    words: Array,
    classes: Array,
    weights: Array,
    biases: Array,
    weight_grads: Array,
    bias_grads: Array,
    updates: Updates | None = None,
) -> float: ...

# recurrent.pxi
def recur(weights: Array, gates: Array, before: Array, starts: Array) -> tuple[Array, Array]: ...
def recur_back(
    back: Array, gates: Array, before: Array, recalled: Array, grad: Array, starts: Array, bptt: int
) -> None: ...

# steps.pxi
class Updates:
    bad_step: int
    bad_param: int
    def __init__(
        self,
        memory: Array,
        sizes: Array,
        rates: Array,
        scales: Array,
        optimizers: list[tuple[str, float, float, float, float, float]],
        version: int,
    ) -> None: ...

# dense.pxi
class DenseSteps:
    def __init__(
        self,
        gate: Gate,
        memory: Array,
        starts: list[int],
        widths: list[int],
        batch: int,
        activation: str,
        dropout: float,
        loss: str,
        shared: Callable[[tuple[int, ...]], Array],
        private: Callable[[tuple[int, ...]], Array],
    ) -> None: ...
    def run(self, x: Array, targets: Array, keys: Array, updates: Updates) -> float: ...

# factors.pxi
class Factors:
    def __init__(self, memory: Array, at: int, rank: int, most_rows: int, partials: Array) -> None: ...

# sparse.pxi
class SparseSteps:
    def __init__(
        self,
        gate: Gate,
        memory: Array,
        weight_at: int,
        bias_at: int,
        rows: int,
        width: int,
        loss: str,
        owners: Array,
        entries: Array,
        counts: Array,
        targets: Array,
        partials: Array,
        factors: Factors | None = None,
        scaling: Array | None = None,
    ) -> None: ...
    def run(
        self,
        columns: Array,
        values: Array | None,
        starts: Array,
        stops: Array,
        targets: Array,
        weights: Array | None,
        updates: Updates,
    ) -> float: ...

# ranking.pxi
class SoftmaxSteps:
    def __init__(self, score: str, columns: int, batch: int, k: int, scale: float, penalty: float) -> None: ...
    def train(
        self,
        source: Any,
        target: Any,
        hubs: Any,
        relations: Any,
        samples: Array,
        negatives: Array,
        weights: Array,
        rate: float,
    ) -> float: ...

# search.pxi
class Search:
    def __init__(self, queries: Array, bounds: Array, known: Array) -> None: ...
    def keep_best(self, candidates: Array, rows: range, scores: Array, found: Array) -> None: ...
    def count(self, candidates: Array, rows: range, scores: Array, counts: Array) -> None: ...
    def own_scores(self, candidates: Array) -> Array: ...

def look_up_pairs(offsets: Array, targets: Array, pairs: Array, counting: bool) -> Array: ...

# windows.pxi
def window_bags(tokens: Array, places: Array, start: int, stop: int, window: int, key: int) -> tuple[Array, Array]: ...
def subsample(tokens: Array, vocabulary: int, keep: Array, key: int, first: int) -> tuple[Array, Array]: ...
def window_pairs(
    tokens: Array,
    places: Array,
    start: int,
    stop: int,
    window: int,
    key: int,
    source_block: int,
    source_blocks: int,
    target_blocks: int,
) -> list[Array]: ...
def pad_bags(members: Array, bags: Array, width: int) -> Array: ...
def walk(
    offsets: Array,
    targets: Array,
    alias: Array | None,
    starts: Array,
    first: int,
    p: float,
    q: float,
    key: int,
    out: Array,
) -> None: ...
def build_row_aliases(offsets: Array, weights: Array, out: Array) -> None: ...

# subwords.pxi
def hash_ngrams(names: Array, shortest: int, longest: int, buckets: int) -> tuple[Array, Array]: ...
def subtract_from_rows(rows: Array, places: Array, out: Array, slots: Array) -> None: ...

class Members:
    def __init__(self, table: Array, starts: Array, members: Array) -> None: ...
    def compose(self, words: Array, out: Array, places: Array, first_column: int) -> None: ...
    def spread(self, words: Array, changes: Array, paces: Array, limit_along: float, limit_across: float) -> None: ...

# categories.pxi
def name_categories(text: Array, cells: Array, marks: Array, separators: Array) -> tuple[Array, Array]: ...
def join_features(
    numbers: Array, gaps: Array, names: Array, features: Array | None, first: int
) -> tuple[Array, Array, Array | None]: ...

# fields.pxi
def split_fields(
    text: Array, separator: int, comments: bytes, quotes: bool, spans: Array, rows: Array
) -> tuple[int, int, int, int]: ...
def parse_numbers(text: Array, spans: Array, out: Array) -> None: ...

# names.pxi
def hash_names(text: Array, spans: Array, buckets: int) -> Array: ...
def join_spans(
    text: Array, spans: Array, prefixes: list[bytes] | None = None, which: Array | None = None
) -> tuple[Array, Array]: ...

class NameTable:
    def peak_bytes(self, more: int) -> int: ...
    def stored(self) -> tuple[Array, Array]: ...
    def __len__(self) -> int: ...
    def number(self, text: Array, spans: Array, add: bool) -> Array: ...
    def joined(self, order: Array) -> Array: ...

# libsvm.pxi
def parse_libsvm(
    text: Array, labelled: bool, buckets: int
) -> tuple[Array, Array, Array, tuple[int, int, int, int]]: ...
