import argparse
import re
from typing import Any

from mpi_ps.cli.classic import add_shared, train_and_write


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, threads=1)
    parser.add_argument("-order", choices=["1", "2"], default="2", help="(%(default)s)")
    parser.add_argument("-samples", type=float, default=1, help="in millions (%(default)s)")
    parser.add_argument("-rho", default="0.025", help="the first learning rate (%(default)s)")


def _reading(patterns: str) -> dict[str, Any]:
    """The original splits bytes at white space. A file that makes no sense so is read as `train` would read it."""
    from mpi_ps.data.files.parquet import is_parquet
    from mpi_ps.data.files.paths import files_of
    from mpi_ps.data.files.text import RAW, opening

    first = files_of(patterns)[0]
    if not first.is_file() or is_parquet(first):
        return {}
    rows = [line.split() for line in opening(first, RAW).encode(errors="surrogateescape").splitlines()[:1000]]
    edge = re.compile(rb"\S*[^\s,;|] \S+( [-+.\deE]+)?")
    fits = all(edge.fullmatch(b" ".join(row)) for row in rows[len(rows) > 1 :] if row)
    return {"data.encoding": RAW} | ({"data.separator": "space", "data.quotes": False} if fits else {})


def run(arguments: argparse.Namespace) -> int:
    settings = {
        "model.order": arguments.order,
        "train.samples": f"{arguments.samples * 1e6:.0f}",
        "optimizer.lr": arguments.rho,
    }
    return train_and_write(
        arguments, "line", settings | {"data.directed": True, "data.comments": ""} | _reading(arguments.train)
    )
