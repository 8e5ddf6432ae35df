"""word2vec against gensim and fastText, and DeepWalk against PecanPy."""

import argparse
import gzip
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common import MPI_PS, PEERS, Rows, Trial, flags, json_output, our_vectors, output, race
from gensim.models import KeyedVectors
from line import blogcatalog, micro_f1


def corpus(arguments: argparse.Namespace, scratch: Path) -> Path:
    (scratch / "gcide.txt").write_bytes(gzip.decompress((arguments.data / "text/gcide.txt.gz").read_bytes()))
    return scratch / "gcide.txt"


def word_scores(data: Path, path: Path) -> list[float]:
    """WordSim-353 and analogies, both by gensim's scorers."""
    vectors = KeyedVectors.load_word2vec_format(path, binary=path.suffix == ".bin")
    similarity = vectors.evaluate_word_pairs(str(data / "text/wordsim353.tsv"))[1][0]
    return [
        similarity,
        vectors.evaluate_word_analogies(str(data / "text/questions-words.txt"), restrict_vocab=30_000)[0],
    ]


def _fasttext(mode: str, text: Path, changes: dict, score: Callable[[Path], list[float]], seed: int) -> Trial:
    options = {"input": text, "output": text.with_name("ft"), "dim": 100, "ws": 5, "neg": 5, "t": 1e-4, "minCount": 5}
    options |= {"epoch": 5, "thread": 2, "seed": seed} | changes
    return Trial(output(["fasttext", mode, *flags(options)], 2)[1], score(text.with_name("ft.vec")))


def _race(mode: str, arguments: argparse.Namespace, scratch: Path) -> Rows:
    text, score = corpus(arguments, scratch), partial(word_scores, arguments.data)

    def gensim(seed: int) -> Trial:
        found = json_output([sys.executable, PEERS / "gensim_words.py", text, mode, seed, scratch / "g.bin"], 2)
        return Trial(found["process_seconds"], score(scratch / "g.bin"), found["rate"])

    fasttext = partial(_fasttext, mode, text, {"maxn": 0, "lr": 0.025 if mode == "skipgram" else 0.05}, score)
    ours = partial(our_vectors, "word2vec", scratch, {"data.path": text, "model.mode": mode}, score)
    return race("WordSim / analogies", ".3f", "words", {"mpi_ps": ours, "gensim": gensim, "fastText": fasttext})


def skipgram(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _race("skipgram", arguments, scratch)


def cbow(arguments: argparse.Namespace, scratch: Path) -> Rows:
    return _race("cbow", arguments, scratch)


def subwords(arguments: argparse.Namespace, scratch: Path) -> Rows:
    text, score = corpus(arguments, scratch), partial(word_scores, arguments.data)

    def ours(seed: int) -> Trial:
        trial = our_vectors("fasttext", scratch, {"data.path": text}, score, seed)
        trial.seconds += output([*MPI_PS, "export", scratch / "run", scratch / "m.bin", "--format", "fasttext"], 2)[1]
        return trial

    theirs = partial(_fasttext, "skipgram", text, {"minn": 3, "maxn": 6, "lr": 0.05}, score)
    return race("WordSim / analogies", ".3f", "words", {"mpi_ps": ours, "fastText": theirs})


def deepwalk(arguments: argparse.Namespace, scratch: Path) -> Rows:
    edges, labels = blogcatalog(arguments)
    score = partial(micro_f1, labels)

    def pecanpy(seed: int) -> Trial:
        command = [arguments.pecanpy, "--input", edges, "--output", scratch / "p.txt", "--delimiter", " "]
        command += ["--workers", 2, "--mode", "FirstOrderUnweighted", "--random_state", seed]
        return Trial(output(command, 2)[1], score(scratch / "p.txt"))

    ours = partial(our_vectors, "deepwalk", scratch, {"data.path": edges}, score)
    return race("micro-F1", ".3f", "nodes", {"mpi_ps": ours, "PecanPy": pecanpy})
