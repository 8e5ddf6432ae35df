import argparse
import math
from pathlib import Path

from mpi_ps.cli.options import add_backoff, add_overrides, add_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--data", type=Path, required=True, help="text; each line gets its log10 probability")
    parser.add_argument(
        "--ngrams", action="store_true", help="print each word instead: line, n-gram, log10 probability"
    )
    add_backoff(parser)
    add_overrides(parser, "model.backoff=lm.arpa")


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.kinds.contract import Request
    from mpi_ps.workflows.evaluate import language_scorer

    model, line = language_scorer(Request.of(arguments), "score"), 0
    for scores in model.score_file(arguments.data, keep_empty=True):
        for words, values in zip(scores.sentences, scores.by_sentence(model.weight), strict=True):
            line, marked = line + 1, ["<s>", *words, "</s>"]
            if not arguments.ngrams:
                print(f"{values.sum() / math.log(10):.5f}")
            for i, value in enumerate(values if arguments.ngrams else (), 1):
                ngram = marked[max(0, i - model.reading.context) : i + 1]
                print(f"{line}\t{' '.join(ngram)}\t{value / math.log(10):.5f}")
