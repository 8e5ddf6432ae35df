"""Writes the files that follow from the code: docs/config.md and the templates in slurm/. A test keeps them current."""

import ast
import inspect
import json
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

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
SECTIONS = ("run", "data", "model", "train", "optimizer", "schedule", "cluster", "checkpoint")
TABLE_HEAD = "| key | type | default | meaning |\n| --- | --- | --- | --- |\n"
TOML_TYPE_NAMES = {"array": "list", "object": "table"}  # Where they differ from JSON Schema's.


def _description(section: type[BaseModel], key: str) -> str:
    """The string below the key in the source. If pydantic collected these, every rank would start a tenth slower."""
    declaring_class = next(base for base in section.__mro__ if key in inspect.get_annotations(base))
    [definition] = ast.parse(inspect.getsource(declaring_class)).body
    for statement, following in pairwise(definition.body):
        if isinstance(statement, ast.AnnAssign) and statement.target.id == key:
            text = following.value.value
            return " ".join(text.split())
    raise LookupError(f"{declaring_class.__name__}.{key} has no description")


def _as_code(value: Any) -> str:
    return f"`{json.dumps(value)}`"


def _type(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        options = [option for option in schema["anyOf"] if option.get("type") != "null"]
        return " or ".join(map(_type, options))
    if "enum" in schema:
        return ", ".join(map(_as_code, schema["enum"]))
    if "const" in schema:
        return _as_code(schema["const"])
    name = TOML_TYPE_NAMES.get(schema["type"], schema["type"])
    maximum = schema.get("maximum", schema.get("le"))
    if maximum:
        return f"{name} up to {maximum:,.0f}"
    return name


def _default(field: FieldInfo, value: Any) -> str:
    if field.is_required():
        return "required"
    if value in (None, [], {}):
        return ""
    return _as_code(value)


def _rows(section: type[BaseModel], defaults: Any, prefix: str) -> list[str]:
    """A table row for each key of the section, and of the sections inside it."""
    schemas = section.model_json_schema()["properties"]
    rows = []
    for key, field in section.model_fields.items():
        key_type = _type(schemas[key])
        default = _default(field, getattr(defaults, key, field.default))
        meaning = _description(section, key)
        rows.append(f"| `{prefix}{key}` | {key_type} | {default} | {meaning} |\n")
        inner_section = section_type(field.annotation)
        if inner_section:
            rows += _rows(inner_section, None, f"{prefix}{key}.*.")
    return rows


def _tables(section_name: str) -> dict[tuple[str, ...], list[str]]:
    """The section's rows, grouped by the kinds that have them, so that each row is listed once."""
    kinds_by_row = defaultdict(list)
    for kind in KINDS:
        field = kind_named(kind).schema.model_fields.get(section_name)
        if field is None:
            continue
        for row in _rows(section_type(field.annotation), field.default, ""):
            kinds_by_row[row].append(kind)

    rows_by_kinds = defaultdict(list)
    for row, kinds in kinds_by_row.items():
        rows_by_kinds[tuple(kinds)].append(row)
    return rows_by_kinds


def _kinds_in_words(kinds: tuple[str, ...]) -> str:
    if len(kinds) == len(KINDS):
        return "every kind"
    return ", ".join(f"`{kind}`" for kind in kinds)


def config_reference() -> str:
    page = INTRODUCTION
    for section_name in SECTIONS:
        page += f"\n## [{section_name}]\n"
        for kinds, rows in _tables(section_name).items():
            page += f"\nFor {_kinds_in_words(kinds)}:\n\n"
            page += TABLE_HEAD + "".join(rows)
    return page


def templates() -> dict[str, BatchJob]:
    line = ["mpi-ps", "train", "line.toml"]
    mlp = ["mpi-ps", "train", "mlp.toml", "--set=cluster.servers=4"]
    sweep = [[f"model.dim={dim}"] for dim in (64, 128, 256)]
    job = partial(BatchJob, ranks_per_node=16, time="4:00:00", mpi="pmi2")
    return {
        "one-node": job(line, "runs/line"),
        "many-nodes": job(line, "runs/line", nodes=8),
        "dedicated-servers": job(mlp, "runs/mlp", nodes=5, ranks_per_node=4, cpus_per_rank=4),
        "array-sweep": job(line, "runs/sweep", sweep=sweep),
        "container": job(line, "runs/line", nodes=2, container="mpi-ps.sif"),
    }


def generated() -> dict[Path, str]:
    files = {ROOT / "docs" / "config.md": config_reference()}
    for name, job in templates().items():
        files[ROOT / "slurm" / f"{name}.sbatch"] = job.script()
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
