"""What the files that are written have in common."""

from pathlib import Path

from mpi_ps.base.compression import plain_name
from mpi_ps.data.files.rows import is_number

SUFFIXES = {".bin": "binary", ".npy": "npy", ".h5": "hdf5", ".hdf5": "hdf5", ".tsv": "tsv"}
SUFFIXES |= {".npz": "npz", ".safetensors": "safetensors"}
SUFFIXES |= {".parquet": "parquet"}


def format_of(path: Path) -> str | None:
    return SUFFIXES.get(plain_name(path).suffix.lower())


def as_cell(text: str) -> str:
    """For every CSV and TSV file that is written: keeps a spreadsheet from running a cell as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t")) and not is_number(text) else text
