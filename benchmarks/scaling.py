"""What a second rank gains, and what many ranks do to quality."""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from common import SEEDS, Rows, evaluate, spread, train
from language import splits
from line import SAMPLES, blogcatalog
from words import corpus

from mpi_ps.base.files import write_json
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.training.report.meter import Meter, RankReport
from mpi_ps.training.report.metrics import MetricsLog
from mpi_ps.training.report.progress import STATUS, STATUS_SECONDS
from mpi_ps.training.spans import SPAN_SECONDS


def second_rank(arguments: argparse.Namespace, scratch: Path) -> Rows:
    (edges, labels), text = blogcatalog(arguments), {"data.path": corpus(arguments, scratch)}
    nodes, words = ["--labels", labels], ["--similarity", arguments.data / "text/wordsim353.tsv"]
    short = splits(arguments) | {"train.epochs": 1, "data.share": 0.3}
    jobs = {  # The config and its settings, and the score with what `eval` needs for it.
        "LINE": ("line", {"data.path": edges}, "micro_f1", nodes),
        "DeepWalk": ("deepwalk", {"data.path": edges}, "micro_f1", nodes),
        "Skip-gram": ("word2vec", text, "similarity", words),
        "CBOW": ("word2vec", text | {"model.mode": "cbow"}, "similarity", words),
        "MLP, 2 epochs": ("mlp", {"data.path": arguments.images, "train.epochs": 2}, "test_accuracy", None),
        "Logistic regression": ("logreg", {"data.path": arguments.clicks}, "loss", None),
        "`cslm`, 0.3 epochs": ("cslm", short, "valid_perplexity", None),
        "`rnnlm`, 0.3 epochs": ("rnnlm", short, "valid_perplexity", None),
    }
    yield "model", "thousands a second, 1 rank", "2 ranks", "gain", "score", "1 rank", "2 ranks"
    for number, (name, (kind, settings, score, asking)) in enumerate(jobs.items()):
        rates, scores, run = np.empty((2, len(SEEDS))), np.empty((2, len(SEEDS))), scratch / str(number)
        for seed, i in product(SEEDS, range(2)):
            status = train(kind, run, i + 1, settings | {"run.seed": seed}, keep_data=True)
            rates[i, seed] = status["rate"] / 1e3
            scores[i, seed] = (evaluate(run, *asking) if asking else status["last"])[score]
        gain = np.median(rates[1]) / np.median(rates[0])
        yield (
            name,
            *(spread(own, ",.1f" if own[0] < 1000 else ",.0f") for own in rates),
            f"{gain:.2f}x",
            f"`{score}`",
            *(f"{np.median(own):.3g}" for own in scores),
        )


def many_ranks(arguments: argparse.Namespace, scratch: Path) -> Rows:
    (edges, labels), counts = blogcatalog(arguments), (1, 8, 16)
    blog, nodes = {"data.path": edges, "train.samples": SAMPLES}, ["--labels", labels]
    wiki = {"data.path": arguments.data / "graphs/wiki.edges"}
    pages = ["--labels", arguments.data / "graphs/wiki.labels"]
    words = ["--similarity", arguments.data / "text/wordsim353.tsv"]
    text, columns = {"data.path": corpus(arguments, scratch)}, {"train.engine": "columns", "train.column_batch": 4096}
    jobs = {
        "LINE, order 2, BlogCatalog": ("line", blog, "micro_f1", nodes),
        "LINE, order 1, BlogCatalog": ("line", blog | {"model.order": 1}, "micro_f1", nodes),
        "LINE, order 2, Wiki": ("line", wiki, "micro_f1", pages),
        "LINE, order 2, Wiki, `columns`": ("line", wiki | columns, "micro_f1", pages),
        "DeepWalk, Wiki": ("deepwalk", wiki, "micro_f1", pages),
        "Skip-gram": ("word2vec", text, "similarity", words),
        "CBOW": ("word2vec", text | {"model.mode": "cbow"}, "similarity", words),
    }
    yield "model", "score", *(f"{count} rank{'s' * (count > 1)}" for count in counts)
    for name, (kind, settings, score, asking) in jobs.items():
        scores, seeds = [], SEEDS if name == "LINE, order 2, Wiki" else [0]
        for count, seed in product(counts, seeds):
            train(kind, scratch / "run", count, settings | {"run.seed": seed}, keep_data=True)
            scores.append(evaluate(scratch / "run", *asking)[score])
        yield (
            name,
            f"`{score}`",
            *(f"{value:.3f}" for value in np.median(np.reshape(scores, (len(counts), -1)), axis=1)),
        )


def span_work(arguments: argparse.Namespace, scratch: Path) -> Rows:
    def seconds(ranks: int) -> float:
        meter = Meter([f"node{rank // 32}" for rank in range(ranks)], 0, 100, "", 1)
        metrics = MetricsLog(JobFolder(Path(tempfile.mkdtemp(dir=scratch))), 0, False)
        reports, start = 1 + np.random.default_rng(0).random((ranks, len(RankReport._fields))), time.perf_counter()
        for step in range(100):
            reports[:, -4:] += [0.25, 0.01, 0.01, 0.01]
            meter.add(reports)
            metrics.append({"step": step} | meter.record())
            if step % round(STATUS_SECONDS / SPAN_SECONDS) == 0:
                write_json(scratch / STATUS, meter.progress("running", step) | meter.by_rank())
        return (time.perf_counter() - start) / 100

    yield "simulated ranks", "ms a span", "share of a span"
    for ranks in (2, 1024):
        times = np.array([seconds(ranks) for _ in SEEDS])
        yield f"{ranks:,}", spread(1e3 * times, ".2f"), f"{np.median(times) / SPAN_SECONDS:.1%}"
