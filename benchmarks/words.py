"""word2vec against gensim and fastText, and DeepWalk against PecanPy."""

import argparse
import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import PEERS, evaluate, json_output, main, output, pinned, row, table, train
from gensim.models import KeyedVectors
from line import blogcatalog, word2vec_f1

import mpi_ps


def corpus(arguments: argparse.Namespace, scratch: Path) -> Path:
    (scratch / "gcide.txt").write_bytes(gzip.decompress((arguments.data / "text/gcide.txt.gz").read_bytes()))
    return scratch / "gcide.txt"


def scores(arguments: argparse.Namespace, source: Path) -> str:
    """WordSim-353 / analogies, both by gensim's scorers."""
    if source.is_dir():
        model = mpi_ps.load(source)
        (vectors := KeyedVectors(model.dim)).add_vectors(model.ids, model.vectors)
    else:
        vectors = KeyedVectors.load_word2vec_format(source, binary=True)
    similarity = vectors.evaluate_word_pairs(str(arguments.data / "text/wordsim353.tsv"))[1][0]
    analogy = vectors.evaluate_word_analogies(str(arguments.data / "text/questions-words.txt"), restrict_vocab=30_000)[
        0
    ]
    return f"{similarity:.3f} / {analogy:.3f}"


def fasttext_rate(text: Path, mode: str, cores: int) -> float:
    """Its own figure, once it has trained a tenth of the run."""
    if not shutil.which("fasttext"):
        return 0
    options = {"input": text, "output": text.with_name("ft"), "dim": 100, "ws": 5, "neg": 5, "t": 1e-4, "minCount": 5}
    options |= {"epoch": 5, "maxn": 0, "thread": cores, "lr": 0.025 if mode == "skipgram" else 0.05}
    command = [*pinned(cores), "fasttext", mode, *(str(word) for k, v in options.items() for word in (f"-{k}", v))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            if (found := re.search(r"Progress: *([\d.]+)% words/sec/thread: *(\d+)", line)) and float(found[1]) >= 10:
                process.kill()
                return int(found[2]) * cores
    sys.exit("fastText printed no rate")


def word2vec(arguments: argparse.Namespace, scratch: Path) -> None:
    text = corpus(arguments, scratch)
    headings = "mpi_ps k words/s", "gensim", "fastText", "ratio to the faster", "mpi_ps WordSim / analogy", "gensim's"
    table("GCIDE, dim 100, window 5, 5 negatives, 5 epochs", "mode", "cores", *headings)
    for mode in ("skipgram", "cbow"):
        for cores in (1, 2):
            rates = [
                train("word2vec", scratch / "run", cores, {"data.path": text, "model.mode": mode}, keep_data=True)[
                    "rate"
                ],
                json_output([sys.executable, PEERS / "gensim_words.py", text, mode, cores, scratch / "g.bin"], cores)[
                    "rate"
                ],
                fasttext_rate(text, mode, cores),
            ]
            quality = scores(arguments, scratch / "run"), scores(arguments, scratch / "g.bin")
            row(mode, cores, *(f"{rate / 1e3:,.0f}" for rate in rates), f"{rates[0] / max(rates[1:]):.1f}x", *quality)


def ranks(arguments: argparse.Namespace, scratch: Path) -> None:
    text = corpus(arguments, scratch)
    table("On 2 cores: k words/s; WordSim / analogy; mean norm", "mode", "engine", "2 ranks", "8 ranks")
    for mode, engine in [("skipgram", "blocks"), ("cbow", "columns")]:
        cells, settings = [], {"data.path": text, "model.mode": mode, "train.engine": engine}
        for count in (2, 8):
            rate = train("word2vec", scratch / "run", count, settings, keep_data=True)["rate"]
            norm = np.linalg.norm(mpi_ps.load(scratch / "run").vectors, axis=1).mean()
            cells.append(f"{rate / 1e3:,.0f}; {scores(arguments, scratch / 'run')}; {norm:.2f}")
        row(mode, engine, *cells)


def deepwalk(arguments: argparse.Namespace, scratch: Path) -> None:
    if not arguments.pecanpy:
        return
    edges, labels = blogcatalog(arguments)
    command = [arguments.pecanpy, "--input", edges, "--output", scratch / "p.txt", "--delimiter", " ", "--workers", 2]
    theirs = output([*command, "--mode", "FirstOrderUnweighted"], 2)[1]
    ours = train("deepwalk", scratch / "run", 2, {"data.path": edges})["process_seconds"]
    ours += output([sys.executable, "-m", "mpi_ps", "export", scratch / "run", scratch / "v.txt"], 2)[1]
    table(
        "DeepWalk, BlogCatalog, 2 cores, from edges to a text file",
        "mpi_ps s",
        "PecanPy s",
        "sooner",
        "mpi_ps F1",
        "PecanPy F1",
    )
    f1 = evaluate(scratch / "run", "--labels", labels)["micro_f1"], word2vec_f1(scratch / "p.txt", labels)
    row(f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}x", *(f"{score:.4f}" for score in f1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with text/ and graphs/")
    parser.add_argument("--pecanpy", type=Path, help="the pecanpy program")
    main(parser, word2vec, ranks, deepwalk)
