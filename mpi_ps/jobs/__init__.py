"""The kinds of job, by `model.kind`. Each is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.config import Config, Draft, Overrides
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.jobs.base import Job

OWN = "module:Class"
KINDS = {  # kind -> module, job, config
    "line": ("line", "LineJob", "LineConfig"),
    "word2vec": ("words", "WordJob", "WordConfig"),
    "node2vec": ("words", "WalkJob", "WalkConfig"),
    "linear": ("tables", "TableJob", "LinearConfig"),
    "mlp": ("tables", "TableJob", "MlpConfig"),
    "convnet": ("tables", "TableJob", "ConvnetConfig"),
    "rbm": ("tables", "TableJob", "RbmConfig"),
    "autoencoder": ("tables", "TableJob", "AutoencoderConfig"),
    "cslm": ("language", "LanguageJob", "CslmConfig"),
    "rnnlm": ("language", "LanguageJob", "RnnlmConfig"),
    OWN: ("tables", "TableJob", "OwnConfig"),
}


def types_of(kind: str) -> tuple[type[Job], type[Config]]:
    module, job, config = KINDS[kind]
    return resolve_name(f"{__name__}.{module}:{job}"), resolve_name(f"{__name__}.{module}:{config}")


def checked(draft: Draft) -> tuple[type[Job], Any]:
    kind = draft.get("model", "kind")
    if not isinstance(kind, str) or (kind not in KINDS and ":" not in kind):
        problem = "is not set" if kind is None else f"= {kind!r} is unknown"
        raise ConfigError(f"{draft.place('model.kind')}: model.kind {problem}; {suggestion(str(kind), KINDS)}")
    job, schema = types_of(kind if kind in KINDS else OWN)
    return job, draft.check(schema)


def load(checkpoint: Checkpoint, overrides: Overrides = ()) -> tuple[Any, Any]:
    """A checkpoint's model, ready to use, and its config."""
    job, config = checked(Draft(checkpoint.config, overrides))
    return job.load(checkpoint, config), config
