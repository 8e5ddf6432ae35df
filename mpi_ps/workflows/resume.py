"""Whether a config may go on from a checkpoint, and what it asks that the checkpoint's did not."""

import json
import logging
import re
from typing import Any

from mpi_ps.base.draft import flattened
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_of
from mpi_ps.kinds.contract import Job
from mpi_ps.training.config import Config
from mpi_ps.training.trainer import State

log = logging.getLogger(__name__)

# Where and how a job runs, or how data is read, which the data's fingerprint covers: none says what the model is.
_INCIDENTAL = re.compile(
    r"run\.(?!seed).*|checkpoint\..*|train\.outputs"
    r"|cluster\.(servers|threads|ranks_per_node|timeout|busy_timeout|check_memory|update_log)"
    r"|data\.(path|format|encoding|separator|comments|header|decimal|quotes|memory|bipartite|columns|labels?|errors)"
)
_STOP_RULES = {"train.patience", "train.min_lr", "train.callbacks"}


def _differences(saved: Checkpoint, config: Config) -> dict[str, str]:
    then, now = (dict(flattened(own.model_dump(mode="json"))) for own in (kind_of(saved).config, config))

    def shown(value: Any) -> str:
        return "unset" if value is None else json.dumps(value)

    return {
        key: f"{key} was {shown(then.get(key))} and is now {shown(now.get(key))}"
        for key in then | now
        if then.get(key) != now.get(key) and not _INCIDENTAL.fullmatch(key)
    }


def _check_identity(job: Job, saved: Checkpoint) -> None:
    changes = [
        f"{name} has changed"
        if name.startswith("the data")
        else f"{name} was {saved.identity[name]} and is now {value}"
        for name, value in job.identity.items()
        if saved.identity.get(name, value) != value
    ]
    if changes:
        raise ConfigError(
            f"cannot resume {job.config.run.dir}: {'; '.join(changes)}. Undo that, or choose a new run.dir "
            "(model.init_from starts it from this run)"
        )


def resumed_state(job: Job, saved: Checkpoint) -> tuple[State, bool]:
    """The state to go on from, and whether the run that the config asks for is already finished."""
    _check_identity(job, saved)
    job.config.keep_defaults_of(saved.config)
    state, changes = State(**saved.state), _differences(saved, job.config)
    if _STOP_RULES & changes.keys():
        state.ended_by = None
    finished = state.step >= job.total_steps or bool(state.ended_by)
    if finished and changes:
        raise ConfigError(
            f"{job.config.run.dir} has nothing left to train at step {state.step}, but it was trained with other "
            f"settings: {'; '.join(changes.values())}. Undo that, or choose a new run.dir"
        )
    for key in changes.keys() & {"model.init_from"}:
        log.warning(
            f"{changes.pop(key)}, which has no effect on a run that has begun; a new run.dir would start from it"
        )
    if changes:
        log.info(f"from step {state.step} on: {'; '.join(changes.values())}")
    return state, finished
