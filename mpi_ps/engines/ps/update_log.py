"""Keeps the updates that a server applied: the recent ones in memory, or all of them in one HDF5 file for each span."""

import io
import json
import re
from collections import deque
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import starts_of
from mpi_ps.base.files import refresh, sync
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, step_of
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.shard import Shard, Tick, Update
from mpi_ps.errors import DataError

FORMAT_VERSION = 2
RECENT_UPDATES = 1000


def _spans(run_dir: Path) -> dict[tuple[int, int, int], list[Path]]:
    """The files by (first step, last step, ranks that wrote the span)."""
    spans: dict[tuple[int, int, int], list[Path]] = {}
    for path in sorted(run_dir.glob("updates/*.h5")):
        if found := re.fullmatch(r"steps-(\d+)-(\d+)\.rank-\d+-of-(\d+)\.h5", path.name):
            spans.setdefault((int(found[1]), int(found[2]), int(found[3])), []).append(path)
    return dict(sorted(spans.items()))


def rule_of(slices: Slices, optimizer: OptimizerSettings) -> dict[str, Any]:
    """All that decides what a gradient does, besides its tick. A resume may change it."""
    scales = {name: [param.lr_scale, param.decay_scale] for name, param in slices.params.items()}
    return {"optimizer": optimizer.model_dump(), "scales": scales}


def _adopt(rule: dict[str, Any], shard: Shard) -> None:
    shard.use(OptimizerSettings(**rule["optimizer"]))
    for name, param in shard.slices.params.items():
        param.lr_scale, param.decay_scale = rule["scales"].get(name, (param.lr_scale, param.decay_scale))


def drop_updates_after(step: int, world: World) -> None:
    """Collective. A job does so even if it keeps no log, since an earlier one may have. A part of a job does not."""
    job_folder = world.claimed_folder
    if not job_folder:
        return

    def drop() -> None:
        for (_, stop, _), paths in _spans(job_folder.run_dir).items():
            if stop > step:
                for path in paths:
                    job_folder.remove(path)

    world.on_root(drop)


class UpdateLog:
    def __init__(self, storage: str, world: World, rule: dict[str, Any]) -> None:
        self.rule = rule
        self.durable = storage == "disk"
        self.world = world
        self.updates: deque[Update] = deque(maxlen=None if self.durable else RECENT_UPDATES)
        self.record = self.updates.append

    def start_from(self, step: int) -> None:
        """Collective."""
        drop_updates_after(step, self.world)
        if self.durable:
            job_folder = self.world.job_folder
            self.world.on_root(lambda: job_folder.make_folder(job_folder.run_dir / "updates"))
            refresh(job_folder.run_dir / "updates")

    def flush(self, steps: range) -> None:
        """Every rank writes a file, even an empty one, so that a missing file shows."""
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            file.attrs["format_version"] = FORMAT_VERSION
            file.attrs["rule"] = json.dumps(self.rule)
            for name in {update.name for update in self.updates}:
                own = [update for update in self.updates if update.name == name]
                arrays = {
                    "ticks": np.array([(*astuple(update.tick), len(update.rows)) for update in own]),
                    "rows": np.concatenate([update.rows for update in own]),
                    "gradients": np.concatenate([update.gradient for update in own]),
                }
                for kind, array in arrays.items():
                    file.create_dataset(f"{name}/{kind}", data=array, fletcher32=array.size > 0)
        self.updates.clear()
        world = self.world
        job_folder = world.job_folder
        path = job_folder.run_dir / "updates" / f"steps-{steps.start}-{steps.stop}.rank-{world.rank}-of-{world.size}.h5"
        with job_folder.replacing(path) as temporary:
            temporary.write_bytes(image.getbuffer())
            sync(temporary)
        sync(path.parent)
        if world.is_root:
            self._prune(job_folder)

    def _prune(self, job_folder: JobFolder) -> None:
        """Drops what the oldest checkpoint holds."""
        if folders := checkpoint_folders(job_folder.run_dir):
            for (_, stop, _), paths in _spans(job_folder.run_dir).items():
                if stop <= step_of(folders[-1]):
                    for path in paths:
                        job_folder.remove(path)


def _apply(path: Path, shard: Shard, without_rule: Callable[[], None]) -> None:
    try:
        with h5py.File(path, locking=False) as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise DataError(f"{path}: written by a newer mpi_ps; upgrade to read it")
            _adopt(json.loads(file.attrs["rule"]), shard) if "rule" in file.attrs else without_rule()
            for name, group in file.items():
                ticks, rows, gradients = group["ticks"][:], group["rows"][:], group["gradients"][:]
                for (step, scale, rate, version, count), start in zip(
                    ticks, starts_of(ticks[:, -1].astype(int)), strict=False
                ):
                    part = slice(start, start + int(count))
                    shard.apply_rows(name, rows[part], gradients[part], Tick(int(step), scale, rate, int(version)))
    except (OSError, KeyError) as error:
        raise DataError(f"{path}: the update log is damaged ({error}); delete this file to replay up to it") from None


def replay(checkpoint: Checkpoint, shard: Shard, without_rule: Callable[[], None]) -> int:
    """Loads a checkpoint into a shard of the whole model, and applies the log from there. Returns the step reached.

    `without_rule` is called for a file of format 1, and may refuse it.
    """
    checkpoint.fill(shard.pieces(shard.held))
    step = checkpoint.step
    for (start, stop, ranks), paths in _spans(checkpoint.folder.parents[1]).items():
        if start == step and len(paths) == ranks:
            for path in paths:
                _apply(path, shard, without_rule)
            step = stop
    return step
