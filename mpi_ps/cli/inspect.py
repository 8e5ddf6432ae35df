import argparse
import json

from mpi_ps.cli.options import add_json, add_run, print_table, size
from mpi_ps.errors import StorageError


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from mpi_ps.training.report.status import verify_checkpoints

    found = verify_checkpoints(arguments.run)
    good = [entry for entry in found if not entry["problem"]]
    if arguments.json:
        print(json.dumps({"checkpoints": found}))
    else:
        best = good[0]["best_step"] if good else None
        rows = [
            [
                e["step"],
                e.get("shards", ""),
                size(e.get("bytes", 0)),
                e["problem"] or "ok" + ", best" * (e["step"] == best),
            ]
            for e in found
        ]
        print_table(["step", "shards", "size", "check"], rows)
        for entry in good[:1]:
            print()
            print_table(
                ["array", "shape"], [[name, " x ".join(map(str, shape))] for name, shape in entry["arrays"].items()]
            )
    return 0 if len(good) == len(found) else StorageError.exit_code
