"""The errors a user can meet, and the exit code of each."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_RESUMABLE = 75


class Error(Exception):
    """A failure whose message tells the user what to do; it is shown without a traceback."""

    exit_code = 70
    agreed = False  # True once every rank is known to be raising this same error.


class ConfigError(Error):
    exit_code = 2


class DataError(Error):
    exit_code = 65


class TrainingError(Error):
    exit_code = 70


class StorageError(Error):
    exit_code = 74


def from_os_error(error: OSError) -> StorageError:
    place = f"{error.filename}: " if error.filename else ""
    return StorageError(f"{place}{error.strerror or error}; check the path, its permissions and the free space")


def suggestion(name: str, valid: Iterable[str]) -> str:
    """Names the valid choice nearest to a mistyped one, or all of them."""
    choices = list(valid)
    nearest = get_close_matches(name.lower(), choices, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"use one of {', '.join(choices)}"
