import argparse
import json
from dataclasses import asdict, astuple
from pathlib import Path

from mpi_ps.cli.options import add_json, print_table
from mpi_ps.errors import ConfigError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), help="where runs will go (the working folder)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from mpi_ps.cluster.mpi.session import session
    from mpi_ps.workflows.doctor import examine

    with session() as world:
        findings = list(examine(arguments.folder, world))
    if world.is_root and arguments.json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}))
    elif world.is_root:
        print_table(["check", "verdict", "detail"], [list(astuple(finding)) for finding in findings])
    return ConfigError.exit_code if any(finding.verdict == "problem" for finding in findings) else 0
