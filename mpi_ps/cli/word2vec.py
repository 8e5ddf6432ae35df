import argparse
import os

from mpi_ps.cli.classic import add_shared, train_and_write

ORIGINAL_RATES = {"skipgram": 0.025, "cbow": 0.05}  # The defaults of the C tool.


def configure(parser: argparse.ArgumentParser) -> None:
    add_shared(parser, threads=min(12, len(os.sched_getaffinity(0))))
    parser.add_argument("-window", default="5", help="(%(default)s)")
    parser.add_argument("-sample", default="1e-3", help="the threshold for thinning out common words (%(default)s)")
    parser.add_argument("-iter", default="5", help="epochs (%(default)s)")
    parser.add_argument("-min-count", default="5", help="(%(default)s)")
    parser.add_argument("-cbow", type=int, default=1, help="0 is skip-gram (%(default)s)")
    parser.add_argument("-alpha", help="the first learning rate (0.05 for CBOW, 0.025 for skip-gram)")
    parser.add_argument("-hs", choices=["0"], help="hierarchical softmax is not offered")
    parser.add_argument("-classes", choices=["0"], help="word classes are not offered")
    parser.add_argument("-debug", help="ignored")


def run(arguments: argparse.Namespace) -> int:
    mode = "cbow" if arguments.cbow else "skipgram"
    settings = {
        "model.mode": mode,
        "model.window": arguments.window,
        "model.sample": arguments.sample,
        "data.min_count": 1 if arguments.min_count == "0" else arguments.min_count,
        "data.encoding": "bytes",
        "data.punctuation": "keep",
        "data.characters": False,
        "train.epochs": arguments.iter,
        "optimizer.lr": arguments.alpha or ORIGINAL_RATES[mode],
    }
    return train_and_write(arguments, "word2vec", settings, first_word="</s>")
