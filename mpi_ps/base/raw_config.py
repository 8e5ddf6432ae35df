"""Reads a config, applies overrides, and checks it against a schema."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ValidationError, create_model

from mpi_ps.base.settings import Settings
from mpi_ps.errors import ConfigError, suggestion

MAX_CONFIG_BYTES = 1 << 20
DEFAULT_CONFIGS = Path(__file__).parents[1] / "configs"

S = TypeVar("S", bound=Settings)
ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


def section_type(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_type, get_args(annotation))), None)


def dotted_keys(schema: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in schema.model_fields.items():
        yield prefix + name
        if inner := section_type(field.annotation):
            yield from dotted_keys(inner, f"{prefix}{name}.")


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


class RawConfig:
    """A config's values before they are checked, and where each came from."""

    def __init__(self, source: ConfigSource, overrides: Overrides = ()) -> None:
        self.name, self.text, self.overridden = "config", "", set[str]()
        self.values: dict[str, Any] = _plain(source) if isinstance(source, Mapping) else self._read(Path(source))
        for key, value in overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides):
            self.set(key, value)

    def _read(self, path: Path) -> dict[str, Any]:
        self.name = str(path)
        try:
            with path.open(encoding="utf-8-sig") as stream:
                self.text = stream.read(MAX_CONFIG_BYTES + 1)
            if len(self.text) > MAX_CONFIG_BYTES:
                raise ConfigError(
                    f"{path}: over {MAX_CONFIG_BYTES:,} bytes, too large for a config; give data as data.path"
                )
            return tomllib.loads(self.text)
        except OSError as error:
            raise ConfigError(f"{path}: {error.strerror}; give a TOML config (mpi-ps init writes one)") from None
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path}: not valid UTF-8 TOML ({error}); correct it, quoting any text") from None

    def set(self, key: str, value: Any) -> None:
        *sections, last = key.split(".")
        table = self.values
        for section in sections:
            table = table.setdefault(section, {})
            if not isinstance(table, dict):
                raise ConfigError(f"--set {key}: {section} is a value, not a section; set it as a whole")
        table.pop(last, None)
        if value is not None:
            table[last] = _plain(value)
        self.overridden.add(key)

    @property
    def cleared(self) -> list[str]:
        """The keys that an override has put back to their defaults."""
        given = [key for key, _ in flattened(self.values)]
        return sorted(key for key in self.overridden if not any(f"{own}.".startswith(f"{key}.") for own in given))

    def mentions(self, section: str, key: str) -> bool:
        """Whether the config or an override says anything about this key."""
        return self.get(section, key) is not None or f"{section}.{key}" in self.overridden

    def restore(self, section: str, key: str, value: Any) -> None:
        """Gives a key a stored value. Here None is a value too, and does not stand for the default."""
        self.values.setdefault(section, {})[key] = value

    def get(self, section: str, key: str) -> Any:
        table = self.values.get(section)
        return table.get(key) if isinstance(table, dict) else None

    def place(self, key: str) -> str:
        if key in self.overridden or any(other.startswith(key + ".") for other in self.overridden):
            return "--set"
        section = ""
        for number, line in enumerate(self.text.split("\n"), 1):
            if heading := re.match(r"\s*\[+\s*([\w.-]+)\s*\]", line):
                section = heading[1] + "."
            if key + "." == section or key == section + line.partition("=")[0].strip():
                return f"{self.name}:{number}"
        return self.name

    def check(self, schema: type[S]) -> S:
        values = dict(self.values)
        for name, field in schema.model_fields.items():
            given = values.setdefault(name, {})
            if isinstance(field.default, BaseModel) and isinstance(given, dict):
                # A kind's own defaults for a section hold for the keys that the user leaves out.
                values[name] = field.default.model_dump(exclude_unset=True) | given
        try:
            return schema.model_validate(values)
        except ValidationError as failure:
            error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        key = ".".join(part for part in error["loc"] if isinstance(part, str) and part.isidentifier())
        valid = list(dotted_keys(schema))
        if error["type"] == "extra_forbidden":
            key = ".".join(part for part in error["loc"] if isinstance(part, str))
            raise ConfigError(f"{self.place(key)}: unknown key {key}; {_nearest(key, valid)}")
        if error["type"] == "missing":
            raise ConfigError(f"{self.name}: {key} is not set; add it, or pass --set {key}=VALUE")
        problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if isinstance(error["input"], dict):
            raise ConfigError(f"{self.place(key)}: {key or 'config'}: {problem}")
        if error["type"] == "literal_error":
            nearest = get_close_matches(str(error["input"]).lower(), re.findall(r"'([^']+)'", problem), n=1)
            problem += f"; did you mean {nearest[0]}?" if nearest else ""
        raise ConfigError(f"{self.place(key)}: {key} = {error['input']!r}: {problem}")


def data_settings(schema: type[S], values: Mapping[str, Any], overrides: Overrides) -> S:
    """The `data` section alone."""
    reading: Any = create_model("Reading", __base__=Settings, data=(schema, ...))
    return RawConfig({"data": values}, overrides).check(reading).data


def _nearest(key: str, valid: list[str]) -> str:
    section, _, name = key.rpartition(".")
    siblings = {other.rpartition(".")[2]: other for other in valid if other.rpartition(".")[0] == section}
    elsewhere = [other for other in valid if other.endswith("." + name.lower())]
    close = [siblings[match] for match in get_close_matches(name.lower(), siblings, n=1)]
    return f"did you mean {(elsewhere or close)[0]}?" if elsewhere or close else suggestion("", siblings.values())


def _plain(value: Any) -> Any:
    """A copy with only what TOML can hold; None is the same as unset."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    return (
        os.fspath(value) if isinstance(value, os.PathLike) else value.item() if isinstance(value, np.generic) else value
    )


def _parse_override(text: str) -> tuple[str, Any]:
    """A value stays text for its key's type to read, unless it is a TOML list, table or string. Empty unsets."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"--set {text}: write it as section.key=value")
    if value[:1] in ("[", "{", '"', "'") or ".options." in key:
        with suppress(ValueError, RecursionError):
            return key.strip(), tomllib.loads(f"value = {value}")["value"]
    return key.strip(), value or None
