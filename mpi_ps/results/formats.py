"""What all output files have in common: a suffix that names the format, and cells that are safe to open."""

from pathlib import Path

from mpi_ps.base.compression import plain_name
from mpi_ps.data.files.rows import is_number

FORMAT_BY_SUFFIX = {
    ".bin": "binary",
    ".npy": "npy",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".tsv": "tsv",
    ".npz": "npz",
    ".safetensors": "safetensors",
    ".parquet": "parquet",
    ".onnx": "onnx",
}
FORMULA_STARTS = ("=", "+", "-", "@", "\t")


def format_of(path: Path) -> str | None:
    """The format that the file's name asks for. A suffix of compression, such as .gz, is ignored."""
    return FORMAT_BY_SUFFIX.get(plain_name(path).suffix.lower())


def as_cell(text: str) -> str:
    """A text for a CSV or TSV file. A leading quote keeps a spreadsheet from running it as a formula."""
    if text.startswith(FORMULA_STARTS) and not is_number(text):
        return f"'{text}"
    return text
