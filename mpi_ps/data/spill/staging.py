"""The folder in which the ranks build prepared data, and the stages in which they work.

No file has two writers at once: on NFS, nodes that write adjoining ranges of a file zero each other's bytes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks, RanksView
from mpi_ps.data.spill.stored import ArrayWriter, Stored, concatenate, raw_bytes

T = TypeVar("T")

INTERPRETER_BYTES = 100 * 10**6
FEW_RANKS, SHARE_BYTES = 4, 4 << 20  # More ranks than these take part only if each gets so much of the files.


class _StagingRanks(RanksView):
    """The first `size` ranks of the job. The others take part in every call, but do no work."""

    def __init__(self, inner: Ranks, scratch: Path, goal: Path) -> None:
        super().__init__(inner)
        self.scratch = scratch
        self.goal = goal

    def attempt(self, work: Callable[[], T] | None) -> T | None:
        if work is None or self.rank >= self.size:
            return self.inner.attempt(None)
        return self.inner.attempt(partial(self._naming_goal, work))

    def _naming_goal(self, work: Callable[[], T]) -> T:
        """The user does not know the scratch folder, so an error names the folder that they asked for."""
        try:
            return work()
        except OSError as error:
            if error.filename is None or self.scratch.name in str(error.filename):
                raise OSError(error.errno, error.strerror or str(error), str(self.goal)) from error
            raise


class Staging:
    """Each call of `ranks.on_all` is a stage. What a rank writes in a stage, all can read after it."""

    def __init__(self, scratch: Path, ranks: Ranks, memory: int, goal: Path) -> None:
        """`goal` is what `folder` will become."""
        self.scratch = scratch
        self.folder = scratch / "arrays"
        self.spill = scratch / "spill"
        self.goal = goal
        self.ranks: Ranks = _StagingRanks(ranks, scratch, goal)
        self.memory = max(memory - INTERPRETER_BYTES, memory // 4)  # For arrays.
        self.checksums: dict[str, str] = {}  # Of the arrays in `folder`.
        self._contributed: dict[str, Stored] = {}
        self._files: set[Path] = set()  # All that this rank has made in `spill`.

    def fit_to(self, paths: Sequence[Path]) -> None:
        """Every rank sends to every other, which many would not repay on small data."""
        total_bytes = self.ranks.on_root(lambda: sum(path.stat().st_size for path in paths))
        self.ranks.size = min(self.ranks.size, max(FEW_RANKS, total_bytes // SHARE_BYTES))

    def put(self, array: Array, pile: str) -> Stored:
        """Adds an array to a file that only this rank reads."""
        path = self.spill / f"{pile}-{self.ranks.rank}"
        self._files.add(path)
        with path.open("ab") as stream:
            stream.write(bytes(-stream.tell() % 16))  # NumPy copies an array that is not aligned before searching it.
            stored = Stored(path, stream.tell(), array.dtype, array.shape)
            stream.write(raw_bytes(array))
        return stored

    def drop(self, pile: str) -> None:
        (self.spill / f"{pile}-{self.ranks.rank}").unlink(missing_ok=True)

    def drop_all(self) -> None:
        """Each rank removes its own files, or rank 0 would be left with those of all."""
        for path in self._files:
            path.unlink(missing_ok=True)

    def _new_path(self, name: str) -> Path:
        """No name is used twice, so no node has an earlier file of that name in its cache."""
        path = self.spill / f"{name}-{self.ranks.rank}-{len(self._files)}.npy"
        self._files.add(path)
        return path

    def writer(self, name: str, dtype: DTypeLike, tail: tuple[int, ...] = ()) -> ArrayWriter:
        """For this rank's part of an array."""
        return ArrayWriter(self._new_path(name), dtype, tail)

    def write(self, name: str, dtype: DTypeLike, rows: Iterable[Array]) -> Stored:
        """Like `writer`, from an iterable."""
        writer = self.writer(name, dtype)
        for some in rows:
            writer.append(some)
        return writer.stored

    def contribute(self, name: str, part: Stored) -> None:
        """Hands over what a writer holds as this rank's rows of a prepared array. They follow those of lower ranks."""
        self._contributed[name] = part

    def contribute_rows(self, name: str, dtype: DTypeLike, rows: Iterable[Array]) -> None:
        self.contribute(name, self.write(name, dtype, rows))

    def save(self, **arrays: Array) -> None:
        """Contributes arrays that are in memory."""
        for name, array in arrays.items():
            self.contribute_rows(name, array.dtype, [array])

    def assemble(self) -> dict[str, Stored]:
        """Collective. Joins what was contributed into the arrays of `folder`. Each is the work of one rank."""
        parts = defaultdict(list)
        for contributed in self.ranks.on_all(lambda: self._contributed):
            for name, part in contributed.items():
                parts[name].append(part)
        self._contributed = {}

        def join_own() -> dict[str, tuple[Stored, str]]:
            names = sorted(parts, key=lambda name: (-sum(map(len, parts[name])), name))
            return {
                name: concatenate(parts[name], self.folder / f"{name}.npy")
                for name in names[self.ranks.rank :: self.ranks.size]
            }

        arrays = {}
        for joined in self.ranks.on_all(join_own):
            for name, (stored, checksum) in joined.items():
                arrays[name] = stored
                self.checksums[name] = checksum
        return arrays

    def discard(self, name: str) -> None:
        """Collective. Leaves an assembled array out of the result."""
        if self.checksums.pop(name, None):
            self.ranks.on_root(lambda: (self.folder / f"{name}.npy").rename(self._new_path(name)))

    def share(self, name: str, dtype: DTypeLike, rows: Iterable[Array]) -> Stored:
        """Collective. Joins the ranks' rows into a working array that all can read."""
        parts = self.ranks.on_all(lambda: self.write(name, dtype, rows))
        return self.ranks.on_root(lambda: concatenate(parts, self._new_path(name))[0])
