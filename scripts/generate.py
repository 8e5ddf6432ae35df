"""Writes the files that follow from the code: docs/config.md and the templates in slurm/. A test keeps them current."""

import ast
import inspect
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mpi_ps.base.raw_config import section_type
from mpi_ps.cluster.slurm.batch_script import BatchJob
from mpi_ps.kinds import KINDS, kind_named

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# Config reference

A config is a TOML file, and `--set section.key=value` overrides any key. A value is read as its key's type; lists are
written as in TOML (`--set "model.hidden=[64, 32]"`), and an empty value unsets the key. Counts may be written `5e7`,
and times `"30s"`, `"10m"`, `"2h"` or `"1d"`. Paths are relative to the working folder. The defaults below hold for keys
that the file leaves out; `mpi-ps init KIND` writes a file with good settings.

`scripts/generate.py` writes this page from the schema.
"""


def _description(section: type[BaseModel], name: str) -> str:
    """The string below the key. Were pydantic to collect these, every rank would start a tenth slower."""
    owner = next(own for own in section.__mro__ if name in inspect.get_annotations(own))
    body = ast.parse(inspect.getsource(owner)).body[0].body
    key = next(i for i, line in enumerate(body) if isinstance(line, ast.AnnAssign) and line.target.id == name)
    return " ".join(body[key + 1].value.value.split())


def _type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_type(option) for option in schema["anyOf"] if option.get("type") != "null")
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return ", ".join(f"`{json.dumps(choice)}`" for choice in choices)
    most = schema.get("maximum", schema.get("le"))
    return {"array": "list", "object": "table"}.get(schema["type"], schema["type"]) + (
        f" up to {most:,.0f}" if most else ""
    )


def _rows(settings: type[BaseModel], defaults: Any, prefix: str) -> list[str]:
    rows, schemas = [], settings.model_json_schema()["properties"]
    for name, field in settings.model_fields.items():
        value = getattr(defaults, name, field.default)
        default = "required" if field.is_required() else "" if value in (None, [], {}) else f"`{json.dumps(value)}`"
        rows.append(f"| `{prefix}{name}` | {_type(schemas[name])} | {default} | {_description(settings, name)} |")
        if inner := section_type(field.annotation):
            rows += _rows(inner, None, f"{prefix}{name}.*.")
    return rows


def config_reference() -> str:
    page, kinds_of = INTRODUCTION, dict[str, dict[str, list[str]]]()
    for kind in KINDS:
        for section, field in kind_named(kind).schema.model_fields.items():
            for row in _rows(section_type(field.annotation), field.default, ""):
                kinds_of.setdefault(section, {}).setdefault(row, []).append(kind)
    for section in ("run", "data", "model", "train", "optimizer", "schedule", "cluster", "checkpoint"):
        page += f"\n## [{section}]\n"
        for kinds in dict.fromkeys(map(tuple, kinds_of[section].values())):
            page += f"\nFor {'every kind' if len(kinds) == len(KINDS) else ', '.join(f'`{k}`' for k in kinds)}:\n\n"
            page += "| key | type | default | meaning |\n| --- | --- | --- | --- |\n"
            page += "".join(f"{row}\n" for row, own in kinds_of[section].items() if tuple(own) == kinds)
    return page


def templates() -> dict[str, BatchJob]:
    line, mlp = ["mpi-ps", "train", "line.toml"], ["mpi-ps", "train", "mlp.toml", "--set=cluster.servers=4"]
    shared: dict[str, Any] = {"ranks_per_node": 16, "time": "4:00:00", "mpi": "pmi2"}
    return {
        "one-node": BatchJob(line, "runs/line", **shared),
        "many-nodes": BatchJob(line, "runs/line", nodes=8, **shared),
        "dedicated-servers": BatchJob(mlp, "runs/mlp", nodes=5, **shared | {"ranks_per_node": 4, "cpus_per_rank": 4}),
        "array-sweep": BatchJob(line, "runs/sweep", sweep=[[f"model.dim={dim}"] for dim in (64, 128, 256)], **shared),
        "container": BatchJob(line, "runs/line", nodes=2, container="mpi-ps.sif", **shared),
    }


def generated() -> dict[Path, str]:
    scripts = {ROOT / "slurm" / f"{name}.sbatch": job.script() for name, job in templates().items()}
    return {ROOT / "docs" / "config.md": config_reference(), **scripts}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
