"""Arguments and output that several commands share."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpi_ps.base import plugins
from mpi_ps.errors import ConfigError


def positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def add_overrides(parser: argparse.ArgumentParser, example: str = "model.dim=64") -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help=f"such as {example}; may be repeated"
    )


def add_reading(parser: argparse.ArgumentParser) -> None:
    add_overrides(parser, "data.encoding=cp1252, for reading these files")


def add_ranks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", "--ranks", type=positive, help="start this many ranks on this machine, without mpirun")


def on_own_ranks(ranks: int, command: list[str], overrides: list[str], *paths: Path | None) -> int:
    from mpi_ps.cluster.mpi import launcher
    from mpi_ps.cluster.supervision.local_ranks import run_ranks

    if launcher.announced().size > 1:
        raise ConfigError("-n starts the ranks itself; use either it or mpirun or srun")
    return run_ranks(
        ranks, [*command, *(f"--set={value}" for value in overrides), "--", *map(str, filter(None, paths))]
    )[0]


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="a TOML file; see mpi-ps init")
    add_overrides(parser)


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or one checkpoint's folder")


class _Allow(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        plugins.allow(values)


def add_allow(parser: argparse.ArgumentParser) -> None:
    meaning = "a module that the run may import, for a model or data of your own; may be repeated"
    parser.add_argument("--allow", action=_Allow, metavar="MODULE", help=meaning)


def add_count(parser: argparse.ArgumentParser, default: int, meaning: str = "how many to list") -> None:
    parser.add_argument("-k", "--count", type=positive, default=default, help=f"{meaning} (%(default)s)")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, help="a CSV, .tsv or .parquet file (default: standard output)")


def add_table(parser: argparse.ArgumentParser) -> None:
    tables = "context; items or users; entities, relations or reverse-relations"
    parser.add_argument("--table", metavar="NAME", help=f"of an embedding: {tables} (default: its own vectors)")


def add_newcomers(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("ids that came after training")
    for name in ("items", "users", "nodes"):
        group.add_argument(f"--new-{name}", type=Path, metavar="FILE", help=f"a table like data.{name}")
    group.add_argument("--new-edges", type=Path, metavar="FILE", help="the edges of new nodes")


def add_filters(parser: argparse.ArgumentParser, *switches: str) -> None:
    """`switches` names those that the command has."""
    group = parser.add_argument_group("what a list may hold")
    group.add_argument("--allow-list", type=Path, metavar="FILE", help="only these ids")
    group.add_argument("--deny-list", type=Path, metavar="FILE", help="none of these ids")
    meaning = "such as genre=Comedy, 'genre!=War|Horror' or 'price<20'; may be repeated"
    group.add_argument("--where", action="append", default=[], metavar="CONDITION", help=meaning)
    group.add_argument("--attributes", type=Path, metavar="FILE", help="a table for --where, besides the run's own")
    meanings = {"seen": "also what the user has seen", "typed": "only entities that the relation has been seen with"}
    for switch in switches:
        group.add_argument(f"--{switch}", action="store_true", help=meanings[switch])


def add_baskets(parser: argparse.ArgumentParser) -> None:
    meaning = "rows of a basket and an item, or a basket and its items; they take the place of the users"
    parser.add_argument("--baskets", type=Path, metavar="FILE", help=meaning)


def add_sweep(parser: argparse.ArgumentParser, meaning: str) -> None:
    meaning += "; several give every combination"
    parser.add_argument("--sweep", action="append", default=[], metavar="KEY=A,B,...", help=meaning)


def add_scoring(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="examples, text, pairs or triples (default: the run's test data)")
    meaning = "the length of the scored lists (20 for a recommender, 10 for the next item, 5 for a text's labels)"
    parser.add_argument("-k", "--count", type=positive, help=meaning)
    parser.add_argument("--labels", type=Path, help="node classification: ids with labels, and perhaps a split")
    parser.add_argument("--train-share", type=float, default=0.5, help="of the labelled nodes (%(default)s)")
    parser.add_argument("--edges", type=Path, help="link prediction: held-out edges (default: those of data.holdout)")
    parser.add_argument("--similarity", type=Path, help="lines of two words and a score")
    parser.add_argument("--analogies", type=Path, help="lines of four words")
    parser.add_argument("--restrict", type=positive, default=30_000, help="analogies use this many words (%(default)s)")
    add_baskets(parser)
    add_filters(parser, "seen", "typed")
    add_newcomers(parser)
    add_backoff(parser)
    add_allow(parser)
    add_reading(parser)
    add_json(parser)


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
