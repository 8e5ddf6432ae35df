"""What the `line` and `word2vec` commands share: train beside the output, write it, and clear up."""

import argparse
import shutil
from pathlib import Path
from typing import Any

from mpi_ps.cli.options import positive
from mpi_ps.errors import EXIT_RESUMABLE


def add_shared(parser: argparse.ArgumentParser, threads: int) -> None:
    parser.add_argument("-train", required=True, metavar="FILE", help="the training data")
    parser.add_argument("-output", required=True, type=Path, metavar="FILE", help="for the vectors")
    parser.add_argument("-size", default="100", help="the length of a vector (%(default)s)")
    parser.add_argument("-negative", default="5", help="negatives for each sample (%(default)s)")
    parser.add_argument("-binary", type=int, default=0, help="1 writes the binary format (%(default)s)")
    parser.add_argument("-threads", type=positive, default=threads, help="ranks to start (%(default)s)")


def train_and_write(
    arguments: argparse.Namespace, kind: str, settings: dict[str, Any], first_word: str | None = None
) -> int:
    from mpi_ps import api
    from mpi_ps.base.files import require_writable
    from mpi_ps.cluster.mpi import launcher
    from mpi_ps.results.embeddings.export import export_vectors
    from mpi_ps.workflows.evaluate import embeddings

    output: Path = arguments.output
    require_writable(output, "-output")
    run_dir = output.with_name(f"{output.name}.mpi-ps")  # An interrupted command resumes from it.
    settings |= {"model.kind": kind, "run.dir": run_dir, "data.path": arguments.train}
    settings |= {"model.dim": arguments.size, "model.negatives": arguments.negative}
    if not api.train({}, settings, ranks=arguments.threads if launcher.announced().size == 1 else 1).finished:
        return EXIT_RESUMABLE
    if launcher.rank() == 0:
        vectors = embeddings(run_dir, kind).stream()
        export_vectors(
            vectors.preceded_by(first_word) if first_word else vectors, output, "binary" if arguments.binary else "text"
        )
        shutil.rmtree(run_dir)
    return 0
