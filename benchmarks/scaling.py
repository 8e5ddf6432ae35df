"""What many ranks do to quality, and to the work of rank 0."""

import argparse
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from common import SEEDS, Rows, evaluate, spread, train
from line import SAMPLES, blogcatalog
from words import corpus

from mpi_ps.base.files import write_json
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.training.report.meter import Meter, RankReport
from mpi_ps.training.report.metrics import MetricsLog
from mpi_ps.training.report.progress import STATUS, STATUS_SECONDS
from mpi_ps.training.spans import SPAN_SECONDS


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
