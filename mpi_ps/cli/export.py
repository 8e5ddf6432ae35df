import argparse
import sys
from pathlib import Path

from mpi_ps.cli.options import add_allow, add_filters, add_newcomers, add_reading, add_run, add_table


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("output", type=Path, metavar="FILE")
    parser.add_argument(
        "--format",
        choices=[
            "text",
            "binary",
            "npy",
            "hdf5",
            "tsv",
            "parquet",
            "fasttext",
            "npz",
            "safetensors",
            "onnx",
            "serving",
            "pretrained",
        ],
        help="unset, it follows the suffix (.bin is binary, .h5 is hdf5), and is otherwise word2vec text; "
        "serving writes a folder from which an inner-product search gives the lists of recommend, "
        "and pretrained one that Hugging Face's from_pretrained loads",
    )
    add_table(parser)
    add_allow(parser)
    add_filters(parser, "seen")
    add_newcomers(parser)
    add_reading(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.results.view import View
    from mpi_ps.workflows.evaluate import export

    written = export(arguments.run, arguments.output, arguments.format, arguments.table, View.asked_by(arguments))
    print("wrote", " and ".join(map(str, written)), file=sys.stderr)
