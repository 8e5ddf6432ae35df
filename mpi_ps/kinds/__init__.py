"""The kinds of model. `model.kind` is looked up here and nowhere else, and only that kind's module is imported."""

from pkgutil import resolve_name
from typing import Any, TypeVar

from mpi_ps.base.raw_config import RawConfig
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.kinds.contract import Kind
from mpi_ps.kinds.stored import stored_config
from mpi_ps.training.config import Config

K = TypeVar("K", bound=Kind[Any])

CUSTOM = "module:Class"
KINDS = {
    "line": "line:Line",
    "word2vec": "word2vec:Word2vec",
    "fasttext": "fasttext:Fasttext",
    "node2vec": "node2vec:Node2vec",
    "recommend": "recommend:Recommend",
    "next-item": "next_item:NextItemKind",
    "triples": "triples:Triples",
    "linear": "linear:LinearKind",
    "fm": "fm:Fm",
    "deepfm": "deepfm:Deepfm",
    "mlp": "mlp:Mlp",
    "convnet": "convnet:Convnet",
    "rbm": "rbm:Rbm",
    "autoencoder": "autoencoder:AutoencoderKind",
    "classify": "classify:Classify",
    "cslm": "cslm:Cslm",
    "rnnlm": "rnnlm:Rnnlm",
    CUSTOM: "custom:Custom",
}


def kind_named(name: str) -> type[Kind[Any]]:
    place = KINDS[CUSTOM if ":" in name else name]
    return resolve_name(f"{__name__}.{place}")


def kind_for(raw_config: RawConfig) -> Kind[Config]:
    """The kind that a config names, holding that config once it is checked."""
    name = raw_config.get("model", "kind")
    if not isinstance(name, str) or (name not in KINDS and ":" not in name):
        problem = "is not set" if name is None else f"= {name!r} is unknown"
        raise ConfigError(f"{raw_config.place('model.kind')}: model.kind {problem}; {suggestion(str(name), KINDS)}")
    kind = kind_named(name)
    return kind(raw_config.check(kind.schema))


def kind_of(checkpoint: Checkpoint) -> Kind[Config]:
    if not checkpoint.config:
        raise ConfigError(
            f"{checkpoint.folder} holds {checkpoint.identity['model.kind']}, not a model of a config; "
            "read its index.h5 with h5py"
        )
    kind = kind_named(checkpoint.config["model"]["kind"])
    raw_config = stored_config(checkpoint, kind.schema)
    return kind(raw_config.check(kind.schema))


def kind_in(family: type[K], checkpoint: Checkpoint, purpose: str) -> K:
    """For what only one family of kinds can do."""
    kind = kind_of(checkpoint)
    if not isinstance(kind, family):
        name = checkpoint.config["model"]["kind"]
        raise ConfigError(f"{purpose} needs {family.description}, and {checkpoint.folder.parents[1]} is a {name} run")
    return kind
