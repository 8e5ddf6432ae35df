"""The language models on the Penn Treebank: against the same networks in PyTorch, and trained to the end."""

import argparse
import sys
from pathlib import Path
from typing import Any

from common import PEERS, Rows, Trial, evaluate, json_output, output, race, train, train_words


def text(arguments: argparse.Namespace, split: str) -> Path:
    return arguments.data / f"text/ptb.{split}.txt.gz"


def splits(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"data.path": text(arguments, "train"), "data.valid": text(arguments, "valid")}


def _race(kind: str, arguments: argparse.Namespace, scratch: Path) -> Rows:
    settings = splits(arguments) | {"train.epochs": 1}

    def ours(seed: int) -> Trial:
        status = train(kind, scratch / "run", 2, settings | {"run.seed": seed})
        return Trial(status["process_seconds"], [status["last"]["valid_perplexity"]], status["rate"])

    def pytorch(seed: int) -> Trial:
        words = train_words(kind, scratch / f"torch-{seed}", settings | {"run.seed": seed})
        found = json_output([sys.executable, PEERS / "torch_language.py", *words], 2)
        return Trial(found["process_seconds"], [found["perplexity"]], found["rate"])

    return race("perplexity", ".0f", "words", {"mpi_ps": ours, "PyTorch": pytorch})


def cslm(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _race("cslm", arguments, scratch)


def rnnlm(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _race("rnnlm", arguments, scratch)


def perplexity(arguments: argparse.Namespace, scratch: Path) -> Rows:
    output([sys.executable, PEERS / "kneser_ney.py", text(arguments, "train"), 5, scratch / "kn5.arpa"], 1)
    yield "model", "alone", "Kneser-Ney 5-gram", "interpolated"
    for kind in ("cslm", "rnnlm"):
        train(kind, scratch / kind, 2, splits(arguments))
        scores = evaluate(scratch / kind, "--data", text(arguments, "test"), "--arpa", scratch / "kn5.arpa")
        yield f"`{kind}`", *(f"{scores[f'{side}perplexity']:.1f}" for side in ("network_", "backoff_", ""))
