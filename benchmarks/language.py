"""The language models on the Penn Treebank: perplexity, and speed against the same networks in PyTorch."""

import argparse
import sys
from pathlib import Path

from common import PEERS, evaluate, json_output, main, output, row, table, train, train_words


def text(arguments: argparse.Namespace, split: str) -> Path:
    return arguments.data / f"text/ptb.{split}.txt.gz"


def perplexity(arguments: argparse.Namespace, scratch: Path) -> None:
    output([sys.executable, PEERS / "kneser_ney.py", text(arguments, "train"), 5, scratch / "kn5.arpa"], 1)
    table("Test perplexity", "model", "alone", "Kneser-Ney 5-gram", "interpolated", "weight")
    for kind in ("cslm", "rnnlm"):
        train(kind, scratch / kind, 2, {"data.path": text(arguments, "train"), "data.valid": text(arguments, "valid")})
        scores = evaluate(scratch / kind, "--data", text(arguments, "test"), "--arpa", scratch / "kn5.arpa")
        row(
            kind,
            *(f"{scores[f'{side}perplexity']:.1f}" for side in ("network_", "backoff_", "")),
            f"{scores['weight']:.2f}",
        )


def speed(arguments: argparse.Namespace, scratch: Path) -> None:
    table("Training speed, words/s", "model", "softmax", "cores", "mpi_ps", "PyTorch", "ratio")
    for kind, softmax, steps in [("cslm", "class", 120), ("cslm", "full", 15), ("rnnlm", "class", 80)]:
        for cores in (1, 2):
            settings = {"data.path": text(arguments, "train"), "model.softmax": softmax, "run.stop_at_step": steps}
            ours = train(kind, scratch / "run", cores, settings, keep_data=True)["rate"]
            peer = [sys.executable, PEERS / "torch_language.py", cores, *train_words(kind, scratch / "run", settings)]
            theirs = json_output(peer, cores)["rate"]
            row(kind, softmax, cores, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with text/ptb.train.txt.gz, and valid and test")
    main(parser, perplexity, speed)
