"""The `mpi-ps` program. Each command is a module with `configure(parser)` and `run(arguments)`."""

import argparse
import atexit
import gc
import io
import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from mpi_ps import __version__
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.supervision import signals
from mpi_ps.errors import ConfigError, Error, from_os_error

COMMANDS = {
    "train": "start or resume a job",
    "demo": "train on a generated graph and print the score",
    "init": "write a commented config",
    "submit": "queue a job on Slurm that requeues itself until it is done",
    "plan": "predict a job's roles, memory, traffic and checkpoint size",
    "doctor": "check MPI, the launcher, the CPU and the file system",
    "status": "show how a run is doing",
    "inspect": "show how data will be read, or list and verify a run's checkpoints",
    "report": "write one HTML page about a run",
    "prepare": "parse data once into a memory-mapped form",
    "eval": "score a run, or a file of vectors",
    "compare": "tabulate runs' scores, and the settings in which they differ",
    "predict": "write a model's output for each example, or a label for each node",
    "score": "write the scores of pairs or triples, or a language model's log probabilities",
    "rescore": "rerank a Moses n-best list with a language model",
    "replay": "apply a run's update log to a checkpoint",
    "export": "write a run's vectors or weights for other tools",
    "neighbours": "print the ids nearest to one, or write those of all",
    "recommend": "list the best items for a user or a basket, or a node's likeliest new links",
    "complete": "print the likeliest heads or tails of a triple",
    "line": "train with the original LINE tool's flags",
    "word2vec": "train with the original word2vec tool's flags",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; see {self.prog} --help")


def _dispatch(words: list[str]) -> int:
    parser = Parser(prog="mpi-ps", description="Parameter-server training for HPC batch jobs.")
    parser.add_argument("--version", action="version", version=f"mpi-ps {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    if not words or words[0] not in COMMANDS:
        parser.parse_args(words)  # It gives the help, the version or an error.
    module = import_module(f"{__name__}.{words[0]}")  # Only the chosen command pays for its imports.
    command = commands.choices[words[0]]
    module.configure(command)
    arguments = command.parse_intermixed_args(words[1:])  # An optional id may then follow the options.
    import_module("mpi_ps.base.console").log_to_console()
    return module.run(arguments) or 0


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] == ["train"] and argv is None:
        atexit.register(signals.ignore)
        signals.install()  # Before the slow imports: a signal that comes early must not kill the rank.
    elif argv is None:
        signals.install_interrupts()
    if argv is None:
        atexit.register(gc.freeze)  # Else Python looks for cycles as it exits, for a tenth of a second.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Batch jobs often have an ASCII locale, and ids are in any script.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        return _dispatch(words)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 0
    except KeyboardInterrupt as interrupt:
        return getattr(interrupt, "exit_code", 130)
    except (Error, OSError) as caught:
        error = caught if isinstance(caught, Error) else from_os_error(caught)
        if launcher.rank() == 0:
            print(f"mpi-ps: error: {error}", file=sys.stderr, flush=True)
        elif not error.agreed:
            time.sleep(2)  # A launcher may end all ranks at the first exit; rank 0 must speak before that.
        return error.exit_code
