"""What a config takes from the checkpoint that it goes on from, what it changes, and whether it may."""

import json
import logging
import re
from typing import Any

from mpi_ps.base.raw_config import RawConfig, flattened
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for, kind_of
from mpi_ps.kinds.contract import Job, Kind
from mpi_ps.training.config import Config
from mpi_ps.training.state import State

log = logging.getLogger(__name__)

# Where and how a job runs, or how data is read, which the data's fingerprint covers: none says what the model is.
_INCIDENTAL = re.compile(
    r"run\.(?!seed).*|checkpoint\..*|train\.outputs"
    r"|cluster\.(servers|threads|ranks_per_node|timeout|busy_timeout|check_memory|update_log)"
    r"|data\.(path|format|encoding|separator|comments|header|decimal|quotes|memory|bipartite|columns|labels?|errors"
    r"|day_first|allow_unknown|items|users|nodes)"
)
# Of those, the keys that choose what is learnt from a file. A resume keeps them.
_ROLES = {"data.label", "data.columns", "data.bipartite"}
# These belong to one job, and a resume may leave them out: its layout, and a file that is only scored.
_OF_ONE_JOB = {"cluster.topology", "cluster.worker_groups", "cluster.server_groups", "data.test", "train.test_every"}
_CODE_NAME = re.compile(r'"[\w.]+:[\w.]+"')  # "module:name", as it stands in JSON.
_STOP_RULES = {"train.patience", "train.min_lr", "train.callbacks"}


def _shown(value: Any) -> str:
    return "unset" if value is None else json.dumps(value)


def _is_inherited(key: str, value: Any) -> bool:
    if _CODE_NAME.search(json.dumps(value)):  # Only the user's own config may have a module imported.
        return False
    if key in _ROLES:
        return True
    return key not in _OF_ONE_JOB and not _INCIDENTAL.fullmatch(key)


def resumed_kind(raw_config: RawConfig, saved: Checkpoint | None) -> Kind[Config]:
    """A key that shapes the model or its training, and that the config leaves unset, keeps the checkpoint's value."""
    kind = kind_for(raw_config)
    if not saved or saved.config.get("model", {}).get("kind") != raw_config.get("model", "kind"):
        return kind
    asked = kind.config.model_dump(mode="json")
    kept = []
    for section, stored in kind_of(saved).config.model_dump(mode="json").items():
        for key, value in stored.items():
            if raw_config.mentions(section, key) or value == asked[section][key]:
                continue
            if _is_inherited(f"{section}.{key}", value):
                raw_config.restore(section, key, value)
                kept.append(f"{section}.{key} = {_shown(value)}")
    if kept:
        log.info(f"taken from the checkpoint: {'; '.join(kept)}")
    return kind_for(raw_config)


def _differences(saved: Checkpoint, config: Config) -> dict[str, str]:
    then = dict(flattened(kind_of(saved).config.model_dump(mode="json")))
    now = dict(flattened(config.model_dump(mode="json")))
    return {
        key: f"{key} was {_shown(then.get(key))} and is now {_shown(now.get(key))}"
        for key in then | now
        if then.get(key) != now.get(key) and not _INCIDENTAL.fullmatch(key)
    }


def changes_of(identity: dict[str, Any], saved: Checkpoint) -> list[str]:
    """In words, what differs from the run that saved the checkpoint, and must not."""
    changes = []
    for name, value in identity.items():
        if saved.identity.get(name, value) == value:
            continue
        if name.startswith("the data"):  # A fingerprint would tell the user nothing.
            changes.append(f"{name} has changed")
        else:
            changes.append(f"{name} was {saved.identity[name]} and is now {value}")
    return changes


def _check_identity(job: Job, saved: Checkpoint) -> None:
    if changes := changes_of(job.identity, saved):
        raise ConfigError(
            f"cannot resume {job.config.run.dir}: {'; '.join(changes)}. Undo that, or choose a new run.dir "
            "(model.init_from starts it from this run)"
        )


def resumed_state(job: Job, saved: Checkpoint) -> tuple[State, bool]:
    """The state to go on from, and whether the run that the config asks for is already finished."""
    _check_identity(job, saved)
    state = State(**saved.state)
    changes = _differences(saved, job.config)
    if _STOP_RULES & changes.keys():
        state.ended_by = None
    finished = state.step >= job.total_steps or bool(state.ended_by)
    if finished and changes:
        raise ConfigError(
            f"{job.config.run.dir} has nothing left to train at step {state.step}, but it was trained with other "
            f"settings: {'; '.join(changes.values())}. Undo that, or choose a new run.dir"
        )
    if change := changes.pop("model.init_from", None):
        log.warning(f"{change}, which has no effect on a run that has begun; a new run.dir would start from it")
    if changes:
        log.info(f"from step {state.step} on: {'; '.join(changes.values())}")
    return state, finished
