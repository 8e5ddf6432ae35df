import argparse
import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mpi_ps.cli.options import add_backoff, add_newcomers, add_output, add_overrides, add_run

if TYPE_CHECKING:
    from mpi_ps.results.language.scorer import TextScorer


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--data", type=Path, required=True, help="pairs or triples; or text, where each line gets its log10 probability"
    )
    add_output(parser)
    parser.add_argument(
        "--ngrams", action="store_true", help="print each word instead: line, n-gram, log10 probability"
    )
    add_backoff(parser)
    add_newcomers(parser)
    add_overrides(parser, "model.backoff=lm.arpa")


def _lines(model: "TextScorer", data: Path, ngrams: bool) -> Iterator[str]:
    line = 0
    for scores in model.score_file(data, keep_empty=True):
        for words, values in zip(scores.sentences, scores.by_sentence(model.weight), strict=True):
            line, marked = line + 1, ["<s>", *words, "</s>"]
            if not ngrams:
                yield f"{values.sum() / math.log(10):.5f}\n"
            for i, value in enumerate(values if ngrams else (), 1):
                ngram = marked[max(0, i - model.reading.context) : i + 1]
                yield f"{line}\t{' '.join(ngram)}\t{value / math.log(10):.5f}\n"


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.base.files import text_output
    from mpi_ps.kinds.contract import Request
    from mpi_ps.workflows.evaluate import embeddings, is_embedding, language_scorer
    from mpi_ps.workflows.sharing import shared_work

    request = Request.of(arguments)
    if is_embedding(arguments.run):
        with shared_work() as ranks:
            vectors = request.view.of(embeddings(arguments.run, "score", ranks))
            vectors.write_scores(arguments.data, arguments.output, arguments.set)
        return
    request.view.refuse(arguments.run)
    model = language_scorer(request, "score")
    with text_output(arguments.output) as out:
        out.writelines(_lines(model, arguments.data, arguments.ngrams))
