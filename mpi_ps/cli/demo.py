import argparse
from pathlib import Path

from mpi_ps.cli import main
from mpi_ps.cli.options import positive


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dir", type=Path, default=Path("runs/demo"), help="for the graph and the run (%(default)s)")
    parser.add_argument("-n", "--ranks", type=positive, default=2, help="how many ranks to start (%(default)s)")


def run(arguments: argparse.Namespace) -> int:
    from mpi_ps.base.raw_config import DEFAULT_CONFIGS
    from mpi_ps.data.graph.generate import write_communities

    folder = arguments.dir
    write_communities(folder)
    print(f"Wrote a graph with 8 planted communities to {folder / 'edges.txt'}; guessing scores 0.125.", flush=True)
    train = ["train", str(DEFAULT_CONFIGS / "line.toml"), f"--ranks={arguments.ranks}", f"--set=run.dir={folder}"]
    train += [f"--set=data.path={folder / 'edges.txt'}", "--set=train.samples=10000000"]
    return main(train) or main(["eval", str(folder.absolute()), f"--labels={folder / 'labels.txt'}"])
