import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mpi_ps.cli.options import add_json, add_overrides, print_table, print_values, size
from mpi_ps.errors import StorageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="PATH", help="data, a .toml config, a run folder or one checkpoint's")
    parser.add_argument(
        "--as",
        dest="kind",
        choices=["graph", "pairs", "triples", "table", "text", "labelled-text", "labels"],
        help="(default: what the data looks like)",
    )
    add_overrides(parser, "data.separator=tab")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    path = arguments.run
    is_run = any((path / name).exists() for name in ("checkpoints", "index.h5", "status.json", "ranks", "prepared"))
    absent = not path.exists() and not path.suffix and not set("*?[") & set(str(path))
    return _show_run(arguments) if is_run or absent or path.name.startswith("step-") else _show_data(arguments)


def _show_prepared(facts: dict[str, Any], as_json: bool) -> None:
    from mpi_ps.data.files.rows import shown

    profile = {} if as_json else facts.pop("profile", {})
    print_values(facts, as_json)
    rows = []
    for name, column in profile.items():
        extent = f"{column['low']:.12g} to {column['high']:.12g}" if "low" in column else ""
        rows.append([shown(name)[1:-1], column["type"], column["distinct"], f"{column['missing']:.1%}", extent])
    if rows:
        print()
        print_table(["column", "type", "distinct, about", "missing", "range"], rows)


def _show_data(arguments: argparse.Namespace) -> int:
    from mpi_ps.data.files.paths import is_prepared, named
    from mpi_ps.data.files.rows import shown
    from mpi_ps.data.preview import preview

    if is_prepared(arguments.run):
        from mpi_ps.data.prepared import described

        _show_prepared(described(arguments.run), arguments.json)
        return 0
    if arguments.run.suffix.lower() == ".toml":
        from mpi_ps.base.raw_config import RawConfig
        from mpi_ps.kinds import kind_for

        found = kind_for(RawConfig(arguments.run, arguments.set)).preview()
    else:
        found = preview(str(arguments.run), arguments.kind, arguments.set)
    if arguments.json:
        print(json.dumps(asdict(found) | {"rows": found.rows()}, default=str))
        return 0
    notes = [["files", named(found.files), "data.path"], ["kind", found.kind, "--as"]]
    print_table(["", "", "changed by"], notes + [[note.what, note.value, note.key] for note in found.notes])
    print(flush=True)
    headings, *rows = ([shown(cell, 100)[1:-1] for cell in row] for row in found.rows())
    print_table(headings, rows)
    return 0


def _show_run(arguments: argparse.Namespace) -> int:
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
