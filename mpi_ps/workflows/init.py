"""A shipped config, with the reading of the user's data spelled out."""

import re
from pathlib import Path
from typing import Any

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.questions import Question, key_lines
from mpi_ps.kinds import kind_for

MOST_LISTED = 200  # More columns of one type are left to be found again.


def _with_data_lines(template: str, keys: dict[str, Any], comments: list[str]) -> str:
    """They take the place of the template's own lines for those keys."""
    before, _, rest = template.partition("[data]\n")
    section, _, after = rest.partition("\n\n")
    kept = [line for line in section.split("\n") if re.sub(r"^# | =.*", "", line) not in keys]
    return "\n".join([f"{before}[data]", *key_lines(keys), *kept, *comments, "", after])


def config_for(template: Path, data: str, overrides: list[str]) -> tuple[str, Question | None]:
    """The config's text, and any question that it leaves for the user to answer."""
    raw_config = RawConfig(template, overrides)
    raw_config.set("data.path", data)
    kind = kind_for(raw_config)
    settings = kind.config.data.model_dump(mode="json")
    given = {
        key: value for key, value in settings.items() if f"data.{key}" in raw_config.overridden and value is not None
    }
    keys = {"path": data} | given
    try:
        preview = kind.preview()
        preview.rows()
    except Question as asked:
        comments = ["#", f"# To settle: {asked.doubt}. Take the # off the keys of one reading."]
        for reading in asked.readings:
            comments += ["#", f"# {reading.meaning}:", *(f"# {line}" for line in key_lines(reading.keys))]
        return _with_data_lines(template.read_text(), keys, comments), asked
    found = {
        key: value for key, value in preview.keys.items() if not isinstance(value, list) or len(value) <= MOST_LISTED
    }
    return _with_data_lines(template.read_text(), keys | found, []), None
