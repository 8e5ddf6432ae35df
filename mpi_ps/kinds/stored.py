"""The settings that a checkpoint was trained with, whichever release wrote it."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic.fields import FieldInfo

from mpi_ps.base.raw_config import RawConfig, section_type
from mpi_ps.base.settings import Formerly
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.training.config import Config


def _fields(schema: type[Config]) -> Iterator[tuple[str, str, FieldInfo]]:
    for section, outer in schema.model_fields.items():
        if inner := section_type(outer.annotation):
            for key, field in inner.model_fields.items():
                yield section, key, field


def _derived(checkpoint: Checkpoint) -> dict[str, Any]:
    """Values that followed from the data. Up to format 2, they stand beside the config and not in it."""
    return {
        "train.batch": checkpoint.identity.get("train.batch"),
        "train.samples": checkpoint.facts.get("samples"),
    }


def stored_config(checkpoint: Checkpoint, schema: type[Config]) -> RawConfig:
    """No default that has changed since the checkpoint was written takes the place of one of its values."""
    raw_config = RawConfig(checkpoint.config)
    derived = _derived(checkpoint)
    for section, key, field in _fields(schema):
        stored = checkpoint.config.get(section, {})
        if key not in stored:
            for marker in field.metadata:
                if isinstance(marker, Formerly):
                    raw_config.restore(section, key, marker.value)
        elif stored[key] is None and type(None) in get_args(field.annotation):
            raw_config.restore(section, key, derived.get(f"{section}.{key}"))
    return raw_config
