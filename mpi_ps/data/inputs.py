"""The prepared data that one job reads, and the run's own cache of it."""

import json
import logging
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import xxhash

from mpi_ps.base.files import refresh, write_json
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.paths import MissingFile, is_prepared, require_file
from mpi_ps.data.prepared import DEFAULT_MEMORY, Builder, Prepared, open_prepared, write_prepared
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)

ORIGINS = "origins.json"  # In the cache: the folder that each request led to, for when its files are gone.


@dataclass
class Recipe:
    paths: list[Path]
    options: Any  # All that decides the result, besides the files.
    build: Builder
    memory: int = DEFAULT_MEMORY


def _digest(value: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(value).encode())


@dataclass
class _Unprepared:
    """Data that is still to be prepared."""

    folder: Path
    recipe: Recipe


def _remove(folder: Path, job_folder: JobFolder | None) -> None:
    with suppress(OSError):
        job_folder.remove(folder) if job_folder else shutil.rmtree(folder)


def _in_cache(cache: Path, kind: str, recipe: Recipe, job_folder: JobFolder | None = None) -> Prepared | _Unprepared:
    """What `cache` holds of the files, as they are now and read with these options."""
    for path in recipe.paths:
        require_file(path)
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in recipe.paths]
    folder = cache / f"{kind}-{_digest([stamps, recipe.options])}"
    try:
        return open_prepared(folder, kind)
    except DataError:
        _remove(folder, job_folder)
    return _Unprepared(folder, recipe)


def _fulfilled(
    found: Prepared | _Unprepared, kind: str, ranks: Ranks | None = None, job_folder: JobFolder | None = None
) -> Prepared:
    if isinstance(found, Prepared):
        return found
    return write_prepared(found.folder, kind, found.recipe.build, ranks, found.recipe.memory, job_folder)


def cached(cache: Path, kind: str, recipe: Recipe) -> Prepared:
    """On this rank alone."""
    return _fulfilled(_in_cache(cache, kind, recipe), kind)


class Inputs:
    """Prepares data on all ranks, in the run folder, unless it is prepared already."""

    def __init__(
        self, run_dir: Path, ranks: Ranks | None = None, output: Path | None = None, job_folder: JobFolder | None = None
    ) -> None:
        self.cache = run_dir / "prepared"
        self.ranks = ranks or Ranks()
        self.output = output  # A folder for the first data set, which is the one to train on.
        self.job_folder = job_folder
        self.used: set[Path] = set()
        self.origins: dict[str, str | None] | None = None
        self.found: dict[str, str | None] = {}
        if self.ranks.rank == 0:
            refresh(self.cache)
            with suppress(OSError, ValueError):
                self.origins = json.loads((self.cache / ORIGINS).read_bytes())

    @property
    def scratch(self) -> Path:
        """For temporaries, and for what is prepared only to start from."""
        return self.job_folder.path if self.job_folder else self.cache

    def prepared(self, kind: str, request: Any, locate: Callable[[], Recipe]) -> Prepared:
        """`request` is what the user asked for, and `locate` finds its files."""
        data = self.optional(kind, request, locate, required=True)
        assert data
        return data

    def optional(
        self, kind: str, request: Any, locate: Callable[[], Recipe | None], required: bool = False
    ) -> Prepared | None:
        found = self.ranks.on_root(partial(self._find, kind, _digest([kind, request]), locate, required))
        data = _fulfilled(found, kind, self.ranks, self.job_folder) if found else None
        self.ranks.on_root(self._note_origins)
        if data:
            self.used.add(data.folder.resolve())
        return data

    def _find(
        self, kind: str, request: str, locate: Callable[[], Recipe | None], required: bool
    ) -> Prepared | _Unprepared | None:
        try:
            recipe = locate()
            if recipe and len(recipe.paths) == 1 and is_prepared(recipe.paths[0]):
                return open_prepared(recipe.paths[0], kind)
            if recipe and self.output and not self.used:
                for path in recipe.paths:
                    require_file(path)
                return _Unprepared(self.output, recipe)
            found = _in_cache(self.cache, kind, recipe, self.job_folder) if recipe else None
        except MissingFile as missing:
            return self._kept(kind, request, missing, required)
        self.found[request] = found.folder.name if found else None
        return found

    def _note_origins(self) -> None:
        if self.found and self.cache.exists() and (origins := (self.origins or {}) | self.found) != self.origins:
            write_json(self.cache / ORIGINS, origins, self.scratch)

    def _kept(self, kind: str, request: str, missing: MissingFile, required: bool) -> Prepared | None:
        names = [folder.name for folder in self.cache.glob(f"{kind}-*")]
        if self.origins is None and len(names) == 1:  # A run from before origins were kept.
            name = None if self.used else names[0]
        else:
            name = (self.origins or {}).get(request, "")
        if name is None and not required:
            return None
        if not name or name not in names:
            raise missing
        log.warning(f"{missing.filename} is gone; going on with what was prepared from it in {self.cache / name}")
        return open_prepared(self.cache / name, kind)

    def drop_unused(self) -> None:
        """Removes what `cached` made of earlier versions of the data, and nothing else."""
        for folder in self.cache.glob("*"):
            ours = re.fullmatch(r"\.?[a-z]+-[0-9a-f]{16}(\..*\d\.tmp)?", folder.name)
            if ours and folder.resolve() not in self.used:
                _remove(folder, self.job_folder)
