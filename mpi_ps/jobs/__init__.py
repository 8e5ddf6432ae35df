"""The kinds of job, by `model.kind`. Each is imported only when it is used."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from mpi_ps.errors import ConfigError, suggestion

if TYPE_CHECKING:
    from mpi_ps.config import Config, Draft
    from mpi_ps.jobs.base import Job

KINDS = {
    "line": "line:LineJob",
}


def job_type(kind: str) -> "type[Job]":
    return resolve_name(f"{__name__}.{KINDS[kind]}")


def checked(draft: "Draft") -> "tuple[type[Job], Config]":
    kind = draft.get("model", "kind")
    if not isinstance(kind, str) or kind not in KINDS:
        problem = "is not set" if kind is None else f"= {kind!r} is unknown"
        raise ConfigError(f"{draft.place('model.kind')}: model.kind {problem}; {suggestion(str(kind), KINDS)}")
    job = job_type(kind)
    return job, draft.check(job.schema)
