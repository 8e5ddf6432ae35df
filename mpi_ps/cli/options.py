"""Arguments and output that several commands share."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpi_ps.errors import ConfigError


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_overrides(parser: argparse.ArgumentParser, example: str = "model.dim=64") -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help=f"such as {example}; may be repeated"
    )


def add_ranks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--ranks", type=positive, help="start this many ranks on this machine, without mpirun")


def on_own_ranks(ranks: int, command: str, overrides: list[str], *paths: Path | None) -> int:
    from mpi_ps.cluster.mpi import launcher
    from mpi_ps.cluster.supervision.local_ranks import run_ranks

    if launcher.announced()[1] > 1:
        raise ConfigError("-n starts the ranks itself; use either it or mpirun or srun")
    return run_ranks(
        ranks, [command, *(f"--set={value}" for value in overrides), "--", *map(str, filter(None, paths))]
    )[0]


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a TOML file; see mpi-ps init")
    add_overrides(parser)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or one checkpoint's folder")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def print_values(values: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(values))
        return
    print_table(
        [],
        [[name, f"{value:.4f}" if isinstance(value, float) else value] for name, value in values.items()],
        len(values),
    )


def add_backoff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arpa", type=Path, help="a back-off model to interpolate a language model with")
    parser.add_argument("--tune", type=Path, metavar="TEXT", help="to fit the interpolation on (default: data.valid)")
    parser.add_argument("--weight", type=float, help="the network's share of the interpolation, instead of fitting it")


def size(count: float) -> str:
    from tqdm import tqdm

    return str(tqdm.format_sizeof(count, "B")) if count else "0"


def print_table(headings: list[str], rows: list[list[Any]], most: int = 32) -> None:
    """A long table shows its first and last rows; --json has them all."""
    from tabulate import tabulate

    if len(rows) > most:
        rows = [*rows[: most // 2], ["..."] * len(headings), *rows[-most // 2 :]]
    print(tabulate([headings, *rows] if headings else rows, tablefmt="plain", disable_numparse=True))
