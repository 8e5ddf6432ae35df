"""The sections that every config has."""

from pydantic import Field

from mpi_ps.base.settings import Count, Duration, Settings, Whole
from mpi_ps.checkpoint.store import CheckpointSettings
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.engines.contract import RateSettings
from mpi_ps.training.schedule import ScheduleSettings


class RunSettings(Settings):
    dir: str = Field(min_length=1)
    """Where checkpoints, metrics and prepared data go. Training again with the same folder resumes."""
    seed: Whole = 0
    """All randomness follows from this."""
    stop_at_step: Count | None = None
    """Saves and stops (exit code 75) on reaching this step. The schedule stays that of the whole run."""
    max_time: Duration | None = None
    """Saves and stops (exit code 75) before this much time has passed."""
    time_margin: Duration = "60s"
    """Under Slurm, how long before the wall-time limit to stop, besides the time that a checkpoint takes."""
    log_every: Count | None = None
    """Steps between the records of `metrics.jsonl`. Unset, a hundredth of the run."""
    tensorboard: bool = False
    """Also writes TensorBoard events; needs the `tensorboard` extra."""


class Config(Settings):
    """Each kind gives `data`, `model` and `train` their keys."""

    run: RunSettings
    optimizer: RateSettings = RateSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    cluster: ClusterSettings = ClusterSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    data: Settings
    model: Settings
    train: Settings
