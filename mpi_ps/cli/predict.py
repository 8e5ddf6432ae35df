import argparse
from pathlib import Path

from mpi_ps.cli.options import add_allow, add_newcomers, add_overrides, positive


def _chance(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not from 0 to 1")
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, one checkpoint's, or fastText's .bin")
    parser.add_argument("--data", type=Path, help="examples, with or without labels (default: the run's test data)")
    outputs = "a CSV, .tsv or .parquet file (default: standard output); for texts also a folder, to go by shards"
    parser.add_argument("-o", "--output", type=Path, help=outputs)
    add_overrides(parser, "data.separator=tab, for reading the data")
    add_allow(parser)
    parser.add_argument("--labels", type=Path, help="for an embedding: some ids with their labels; all ids get one")
    add_newcomers(parser)
    texts = parser.add_argument_group("for texts")
    texts.add_argument("-k", "--count", type=positive, help="the most labels of a text (1, or all over a threshold)")
    texts.add_argument("--threshold", type=_chance, help="the least chance that is listed")
    texts.add_argument("--label", action="append", default=[], help="list only this label; may be repeated")
    texts.add_argument("--keep", action="append", default=[], metavar="FIELD", help="copy it; may be repeated")
    texts.add_argument("--format", choices=["csv", "csv.gz", "tsv", "parquet"], help="of a folder's listings (csv)")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.results.text.labelling import Selection
    from mpi_ps.workflows.evaluate import predict
    from mpi_ps.workflows.sharing import shared_work

    selection = None
    if arguments.count or arguments.threshold is not None or arguments.label or arguments.keep:
        count = arguments.count or (2**31 if arguments.threshold or arguments.label else 1)
        selection = Selection(count, arguments.threshold or 0.0, arguments.label, arguments.keep)
    with shared_work() as ranks:
        predict(Request.of(arguments, ranks), arguments.output, selection, arguments.format)
