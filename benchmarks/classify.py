"""The text classifier against fastText: training, labelling, and a second node."""

import argparse
import csv
import gzip
import json
import re
from pathlib import Path
from statistics import median

from common import MPI_PS, SEEDS, Rows, Trial, flags, output, race, spread, train
from network import across, two_nodes
from nodes import GIGABITS, steps_per_second

FASTTEXT = {"lr": 1, "epoch": 25, "wordNgrams": 2, "thread": 2, "verbose": 0}
TRAINED_REPEATS, LABELLED_REPEATS = 40, 160


def _files(arguments: argparse.Namespace, scratch: Path, split: str, repeats: int = 1) -> tuple[Path, Path]:
    """The raw file, and one in lower case with its punctuation split, as fastText needs for its best score."""
    raw = repeats * gzip.decompress((arguments.data / f"labelled-text/cooking.{split}.gz").read_bytes()).decode()
    paths = scratch / f"{split}-{repeats}.txt", scratch / f"{split}-{repeats}-cleaned.txt"
    paths[0].write_text(raw)
    paths[1].write_text(re.sub(r"[.!?,'/()]", r" \g<0> ", raw).lower())
    return paths


def _precision(texts: Path, labels: list[str]) -> float:
    lines = texts.read_text().split("\n")[:-1]
    return sum(label in line.split() for label, line in zip(labels, lines, strict=True)) / len(lines)


def _label_with_ours(model: Path, texts: Path, cores: int) -> Trial:
    listing = texts.with_name("labels.csv")
    _, seconds = output([*MPI_PS, "predict", model, "--data", texts, "-o", listing], cores)
    with listing.open() as rows:
        labels = [f"__label__{row['prediction']}" for row in csv.DictReader(rows)]
    return Trial(seconds, [_precision(texts, labels)])


def _label_with_fasttext(model: Path, texts: Path) -> Trial:
    labels, seconds = output(["fasttext", "predict", model, texts], 1)
    return Trial(seconds, [_precision(texts, labels.split())])


def _train_fasttext(data: Path, seed: int) -> float:
    return output(
        ["fasttext", "supervised", *flags(FASTTEXT | {"input": data, "output": data.with_name("model"), "seed": seed})],
        2,
    )[1]


def cooking(arguments: argparse.Namespace, scratch: Path) -> Rows:
    raw, cleaned = _files(arguments, scratch, "train")
    raw_test, cleaned_test = _files(arguments, scratch, "valid")

    def ours(seed: int) -> Trial:
        status = train("classify", scratch / "run", 2, {"data.path": raw, "run.seed": seed})
        return Trial(status["process_seconds"], _label_with_ours(scratch / "run", raw_test, 2).quality, status["rate"])

    def with_export(seed: int) -> Trial:
        seconds = ours(seed).seconds + output([*MPI_PS, "export", scratch / "run", scratch / "ours.bin"], 2)[1]
        return Trial(seconds, _label_with_fasttext(scratch / "ours.bin", raw_test).quality)

    def theirs(seed: int) -> Trial:
        return Trial(_train_fasttext(cleaned, seed), _label_with_fasttext(scratch / "model.bin", cleaned_test).quality)

    tools = {"mpi_ps": ours, "mpi_ps, exported, and scored by fastText": with_export, "fastText": theirs}
    return race("P@1", ".3f", "texts", tools)


def labelling(arguments: argparse.Namespace, scratch: Path) -> Rows:
    raw, cleaned = _files(arguments, scratch, "train")
    train("classify", scratch / "run", 2, {"data.path": raw})
    _train_fasttext(cleaned, 0)
    many_raw, many_cleaned = _files(arguments, scratch, "valid", LABELLED_REPEATS)
    tools = {
        "mpi_ps": lambda _: _label_with_ours(scratch / "run", many_raw, 1),
        "mpi_ps, with fastText's model": lambda _: _label_with_ours(scratch / "model.bin", many_cleaned, 1),
        "fastText": lambda _: _label_with_fasttext(scratch / "model.bin", many_cleaned),
    }
    return (row[:-1] for row in race("P@1", ".3f", "texts", tools))


def classify_nodes(arguments: argparse.Namespace, scratch: Path) -> Rows:
    raw, _ = _files(arguments, scratch, "train", TRAINED_REPEATS)
    run = scratch / "run"
    settings = {"data.path": raw, "run.stop_at_step": 100}
    rates: dict[str, list[float]] = {
        "One rank": [],
        "2 ranks of a node": [],
        "2 nodes": [],
        f"2 nodes, {GIGABITS} Gbit/s": [],
    }
    alone, together, apart, over_tcp = rates.values()
    with two_nodes():
        for _ in SEEDS:
            alone.append(steps_per_second(train("classify", run, 1, settings, keep_data=True)))
            together.append(steps_per_second(train("classify", run, 2, settings, keep_data=True)))
            apart.append(steps_per_second(train("classify", run, 2, settings | {"cluster.ranks_per_node": 1}, True)))
            across("classify", run, settings, GIGABITS)
            over_tcp.append(steps_per_second(json.loads((run / "status.json").read_text())))
    yield "layout", "steps a second", "against one rank"
    for name, found in rates.items():
        yield name, spread(found, ".0f"), f"{median(found) / median(alone):.2f}x"
