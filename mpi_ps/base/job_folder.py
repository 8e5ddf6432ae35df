"""A job's handle on the run folder that it has claimed."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from mpi_ps.base.files import refresh, replacing

PREFIX = "job-"


@dataclass(frozen=True)
class JobFolder:
    """A folder inside the run folder, with a name that no other job has.

    Whatever a job adds to the run folder is made here and renamed into place, and whatever it removes is first renamed
    to here. If the run folder is deleted, moved or taken, this folder is gone, so each of those renames fails. A check
    before a write could not promise that, since a job can be frozen between the two.
    """

    path: Path

    @property
    def run_dir(self) -> Path:
        return self.path.parent

    def new_path(self) -> Path:
        return self.path / f".{secrets.token_hex(8)}"

    @contextmanager
    def replacing(self, target: Path) -> Iterator[Path]:
        """Yields a temporary path that becomes `target` if the block succeeds."""
        with replacing(target, self.path) as temporary:
            yield temporary

    def write_text(self, target: Path, text: str) -> None:
        with self.replacing(target) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="backslashreplace")

    def make_folder(self, target: Path) -> bool:
        """For one rank at a time. Returns whether it was missing."""
        refresh(target)
        if target.is_dir():
            return False
        with self.replacing(target) as temporary:
            temporary.mkdir()
        return True

    def remove(self, target: Path) -> None:
        """A file or a folder, if it is there. It vanishes at once, so a kill leaves no half of it in view."""
        aside = self.new_path()
        with suppress(FileNotFoundError):
            target.rename(aside)
            if aside.is_dir() and not aside.is_symlink():
                shutil.rmtree(aside, ignore_errors=True)
            else:
                aside.unlink()

    def move(self, source: Path, target: Path) -> None:
        aside = self.new_path()
        source.rename(aside)
        aside.rename(target)


def job_folders(run_dir: Path) -> list[Path]:
    """That of the running job, or those that killed jobs left."""
    return sorted(run_dir.glob(PREFIX + "[0-9a-f]" * 16))
