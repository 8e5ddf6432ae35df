"""`TorchJob`: the few calls by which the user's own PyTorch loop runs on many ranks."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.base.console import log_to_console
from mpi_ps.base.files import binary_output
from mpi_ps.base.raw_config import Overrides, RawConfig
from mpi_ps.checkpoint.reader import open_run
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.session import session, start_limit
from mpi_ps.cluster.mpi.team import Team, find_nodes
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.items.split_loader import BatchShare, SplitBatches, split_batches
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.script.engine import ScriptEngine
from mpi_ps.engines.ps.script.optimizer import ShardedOptimizer
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.topology import arrange
from mpi_ps.errors import EXIT_RESUMABLE, ConfigError
from mpi_ps.models.script.modules import ScriptModules
from mpi_ps.models.script.plain_state import decoded, encoded
from mpi_ps.workflows.script.lifetime import ScriptLifetime
from mpi_ps.workflows.script.loaders import JobLoader
from mpi_ps.workflows.script.lockstep import Lockstep, require_same_place
from mpi_ps.workflows.script.run import ScriptConfig, ScriptRun

log = logging.getLogger(__name__)


def _sorted_by_kind(objects: tuple[Any, ...]) -> tuple[list[Any], list[Any], DataLoader, list[Any]]:
    """The modules, the optimisers, the loader, and the others."""
    kinds = (nn.Module, torch.optim.Optimizer, DataLoader)
    modules, optimizers, loaders = ([given for given in objects if isinstance(given, kind)] for kind in kinds)
    others = [given for given in objects if not isinstance(given, kinds)]
    if not modules or not optimizers or len(loaders) != 1:
        raise ConfigError("distribute needs a module, an optimiser and one DataLoader; give other loaders to job.share")
    for other in others:
        if not hasattr(other, "load_state_dict"):
            raise ConfigError(f"distribute cannot save a {type(other).__name__}; keep plain values in job.state")
    return modules, optimizers, loaders[0], others


def _identity(modules: ScriptModules, optimizers: list[ShardedOptimizer], others: list[Any]) -> dict[str, Any]:
    shapes = {name: tensor.shape for name, tensor in (modules.trained | modules.frozen | modules.changing()).items()}
    shapes |= {name: table.param.shape for name, table in modules.tables.items()}
    return {
        "the list of tensors": ", ".join(shapes),
        "the list of trained parameters": ", ".join([*modules.trained, *modules.tables]),
        "the list of optimisers": [type(own.optimizer).__name__ for own in optimizers],
        "the sizes of their groups": [list(map(len, own.grouped_names)) for own in optimizers],
        "the list of other objects": [type(other).__name__ for other in others],
        **{f"the shape of {name}": list(shape) for name, shape in shapes.items()},
    }


class TorchJob:
    """`distribute` makes it. Every rank must make the same calls."""

    def __init__(self, run_dir: str | os.PathLike[str] | None, overrides: Overrides) -> None:
        """Starts MPI, and claims the run folder."""
        log_to_console()
        self._lockstep: Lockstep | None = None
        self._has_left = False
        self._lifetime = ScriptLifetime(self._leave)
        world = self._world = self._lifetime.contexts.enter_context(session())
        with start_limit():
            with world.together():
                folder = run_dir or Path("runs", Path(sys.argv[0]).stem)
                raw_config = RawConfig({"run": {"dir": str(folder)}}, overrides)
                config = raw_config.check(ScriptConfig)
            self._run = ScriptRun(config, world, self._lifetime.contexts)
        world.activity = "running the script up to its loop"
        world.share_cores()
        torch.set_num_threads(config.cluster.threads or world.threads)
        self._cluster = ServerSettings(**config.cluster.model_dump())
        all_nodes = find_nodes(world, config.cluster.ranks_per_node)
        with world.alike():
            self._topology = arrange(self._cluster, all_nodes)
        workers = self._topology.workers
        self._workers = Team(world, workers if world.rank in workers else [])

        saved = self._run.saved
        self._seed = config.run.seed if raw_config.mentions("run", "seed") else world.broadcast(torch.initial_seed())
        if saved:
            self._seed = saved.facts["seed"]
        self.rank = world.rank
        self.ranks = len(workers)
        self.is_main = world.is_root
        self.step = self._run.state.step  # The batches that the loop has been given.
        self.state: dict[str, Any] = decoded(saved.facts["state"]) if saved else {}  # Rank 0's is saved.

        self._epoch: int | None = None  # The one whose batches are still to come.
        self._total_steps = 0
        self._share: BatchShare | None = None  # Of the present batch.
        self._awaits_step = False  # Whether there are gradients that a checkpoint would lose.
        self._is_summed = False
        self._stepped: set[int] = set()  # The optimisers that have used the present sum.
        self._stats = Stats()
        self._scores: dict[str, float] = {}

    # Before the loop.

    def _prepare(self, objects: tuple[Any, ...], table_std: float) -> list[Any]:
        world = self._world
        with world.together():
            given_modules, given_optimizers, loader, self._others = _sorted_by_kind(objects)
            self._modules = ScriptModules(given_modules, given_optimizers, table_std)
            self._optimizers = [ShardedOptimizer(optimizer, self._modules.names) for optimizer in given_optimizers]
            self._loader = JobLoader(self._split(loader), self._batches)
        identity = _identity(self._modules, self._optimizers, self._others)
        everyone = Team(world, list(range(world.size)))
        require_same_place(everyone, "distribute", identity)
        everyone.close()
        self._run.require_alike(identity)

        engine = ScriptEngine(self._modules, self._optimizers, self._topology, self._cluster, self._seed, world)
        self._engine = engine
        self._resume()
        actions: list[Any] = [self._begin, engine.add_up, engine.clip, engine.begin_update, self._pause, self._close]
        self._lockstep = Lockstep(world, self._workers, engine.sums, actions)
        if not engine.sums.is_worker:
            self._lockstep.follow(last_action=self._close)
            raise SystemExit(EXIT_RESUMABLE if self._run.is_stopped else 0)
        self._connect()
        return [self._loader if given is loader else given for given in objects]

    def _split(self, loader: DataLoader) -> SplitBatches:
        return split_batches(loader, self._seed, self._workers.index, self.ranks)

    def _resume(self) -> None:
        saved = self._run.saved
        if saved:
            log.info(f"resuming from {saved.folder}")
            for other, state in zip(self._others, saved.facts["others"], strict=True):
                other.load_state_dict(decoded(state))
            for own, settings in zip(self._optimizers, decoded(saved.facts["groups"]), strict=True):
                own.use_settings(settings)
        self._engine.start_from(saved)

    def _connect(self) -> None:
        for table in self._modules.tables.values():
            table.connect(self._pull, self._read_table)
        for number, own in enumerate(self._optimizers):
            own.optimizer.register_step_pre_hook(partial(self._before_step, number))
            own.optimizer.register_step_post_hook(lambda *_: self._after_step())
            own.optimizer.zero_grad = partial(self._zero_grad, own)

    def share(self, loader: DataLoader) -> JobLoader:
        """For validation: each rank gets a share of each batch, and `mean` joins their results."""
        shared = JobLoader(self._split(loader), self._batches)
        shared.batches.measure(Ranks(), repeats=False)
        return shared

    # The loop.

    def _together(self, place: str, action: Any, *arguments: Any) -> Any:
        assert self._lockstep
        return self._lockstep.run(place, action, *arguments)

    def epochs(self, count: int | None = None, *, steps: int | None = None) -> Iterator[int]:
        """Yields the numbers of the epochs that are left. The run ends after `count` epochs or `steps` batches."""
        if (count is None and steps is None) or self._total_steps:
            raise ConfigError("call job.epochs once, with a number of epochs or with steps=")
        self._together("job.epochs", self._begin, count, steps)
        length = len(self._loader)
        while not self._run.is_over and self.step < self._total_steps:
            epoch = self.step // length
            self._epoch = epoch
            yield epoch
            self.step = min(self._total_steps, (epoch + 1) * length)  # The script may have left its batches early.
        self.finish()

    def _begin(self, count: int | None, steps: int | None) -> None:
        batches = self._loader.batches
        with self._world.alike():
            batches.measure(self._world, repeats=count is None)
            if not len(batches):
                raise ConfigError("the DataLoader has no batch; give it more data, or a smaller batch size")
        batch_size = batches.loader.batch_size
        self._run.require_alike({"the batch size": batch_size, "the length of the DataLoader": len(batches)})
        limits = [steps, None if count is None else count * len(batches)]
        self._total_steps = min(limit for limit in limits if limit is not None)
        examples = batch_size or len(batches.loader.dataset) / len(batches)
        nodes.keep_freed_memory()
        self._run.begin(self._engine, self._topology.nodes, self._total_steps, examples)

    def _shuffled(self, loader: JobLoader, epoch: int, first: int) -> Iterator[tuple[BatchShare, Any]]:
        digest = loader.batches.shuffle(epoch)
        require_same_place(self._workers, "the start of a DataLoader's batches", digest)
        return loader.batches.shares(epoch, first)

    def _batches(self, loader: JobLoader) -> Iterator[Any]:
        if loader is not self._loader:
            return self._other_batches(loader)
        if self._epoch is None:
            raise ConfigError(
                "the training loader gives its batches once in each epoch of job.epochs(); "
                "for other passes, give job.share another DataLoader"
            )
        epoch = self._epoch
        self._epoch = None
        return self._training_batches(loader, epoch)

    def _other_batches(self, loader: JobLoader) -> Iterator[Any]:
        outer_share = self._share
        try:
            for share, batch in self._shuffled(loader, loader.passes, 0):
                self._share = share
                yield batch
        finally:
            loader.passes += 1
            self._share = outer_share

    def _training_batches(self, loader: JobLoader, epoch: int) -> Iterator[Any]:
        length = len(loader.batches)
        last_step = min(self._total_steps, (epoch + 1) * length)
        loader.skipped = self.step - epoch * length
        shares = self._shuffled(loader, epoch, loader.skipped)
        try:
            while self.step < last_step and not self._run.is_over:
                is_due = self.step >= self._run.pause_at or self._scores
                if is_due and self.step > self._run.state.step and not self._awaits_step:
                    self._pause_together(is_last=False)
                self.step += 1
                self._world.activity = f"training step {self.step}"
                share, batch = next(shares)
                self._share = share
                self._stats.samples += share.examples
                rng.seed_globals(share.seed)  # So that dropout resumes exactly.
                yield batch
        finally:
            loader.skipped = 0

    def _weight(self, terms: float | None) -> float:
        """This rank's part of the present batch."""
        if not self._share:
            raise ConfigError("there is no batch yet; take them from the loaders that distribute and job.share return")
        if terms is None:
            return self._share.examples / self._share.batch_examples
        own = float(terms) if self._share.examples else 0.0
        total = self._sum("the count of a loss's terms", own)
        return own / total if total else 0.0

    def _sum(self, place: str, value: float) -> float:
        require_same_place(self._workers, place)
        total = np.array([value], np.float64)
        self._workers.add_up(total)
        return float(total[0])

    def backward(self, loss: torch.Tensor, terms: float | None = None) -> None:
        """In place of `loss.backward()`. The loss is a mean over this rank's examples, or else over so many terms."""
        weight = self._weight(terms)
        assert self._engine.gradients and self._share
        if self._run.is_over:
            raise ConfigError("the run is finished; train inside the loop over job.epochs()")
        self._engine.gradients.backward(loss * weight)
        self._stats.loss += float(loss.detach()) * weight * self._share.batch_examples
        self._awaits_step = True
        self._is_summed = False

    def mean(self, value: torch.Tensor | float, terms: float | None = None) -> float:
        """From each rank's mean over its share of the present batch, the mean over the whole batch."""
        number = value.item() if isinstance(value, torch.Tensor) else value
        return self._sum("job.mean", number * self._weight(terms))

    def log(self, **scores: float) -> None:
        """Every rank calls it. Rank 0's scores, such as `valid_loss`, go into the metrics and the report."""
        require_same_place(self._workers, "job.log")
        self._scores |= {name: float(value) for name, value in scores.items()}

    # The optimiser's step.

    def _add_up(self, names: set[str]) -> None:
        assert self._engine.gradients
        self._engine.gradients.require_as_computed(names)
        self._modules.require_untouched()
        if not self._is_summed:
            self._together("a step of the optimiser", self._engine.add_up)
            self._is_summed = True
            self._stepped = set()

    def clip_grad_norm_(self, parameters: Iterable[torch.Tensor], max_norm: float) -> torch.Tensor:
        """In place of PyTorch's function. It clips the whole batch's gradient, and returns its length before that."""
        given = set(map(id, parameters))
        names = {name for name, tensor in self._modules.root.named_parameters() if id(tensor) in given}
        if not names:
            raise ConfigError("job.clip_grad_norm_ was given none of the module's parameters; give model.parameters()")
        self._add_up(names)
        return torch.tensor(self._together("job.clip_grad_norm_", self._engine.clip, names, float(max_norm)))

    def _before_step(
        self, number: int, optimizer: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        closure = keywords.get("closure") or next(iter(arguments[1:]), None)
        with torch.enable_grad():
            loss = closure() if closure else None
        if self._is_summed and number in self._stepped:  # No backward pass came between its two steps.
            assert self._engine.gradients
            self._engine.gradients.start_again()
            self._is_summed = False
        self._add_up(self._optimizers[number].names)
        self._stepped.add(number)
        self._together(f"the step of optimiser {number + 1}", self._engine.begin_update, number)
        return ((optimizer, lambda: loss), {}) if closure else None

    def _after_step(self) -> None:
        self._engine.end_update()
        self._awaits_step = False

    def _zero_grad(self, own: ShardedOptimizer, set_to_none: bool = True) -> None:
        for name, tensor in self._modules.root.named_parameters():
            if name in own.names and tensor.grad is not None:
                tensor.grad = None if set_to_none or name in self._modules.tables else tensor.grad.zero_()
        self._is_summed = self._is_summed and len(self._optimizers) > 1

    # Sparse tables.

    def _pull(self, name: str, rows: Array) -> Array:
        if not self._topology.in_memory:
            require_same_place(self._workers, f"a lookup in {name}")
        return self._engine.sums.pull({name: rows})[name]

    def _read_table(self, name: str) -> Array:
        if not self._run.is_over:
            raise ConfigError(f"{name} is on the servers, so state_dict() has it only after the loop over job.epochs()")
        return open_run(self._run.dir).read(f"weights/{name}")

    # Pauses, and the end.

    def _pause_together(self, is_last: bool) -> None:
        self._modules.require_untouched()
        if self.is_main:
            self._run.header["facts"] = {
                "seed": self._seed,
                "state": encoded(self.state, "the script"),
                "groups": encoded([own.settings() for own in self._optimizers], "the optimiser's groups"),
                "others": [encoded(other.state_dict(), type(other).__name__) for other in self._others],
            }
        self._together(
            "the end of its loop" if is_last else "its next batch", self._pause, self.step, self._scores, is_last
        )
        if self._run.is_stopped:
            raise SystemExit(EXIT_RESUMABLE)

    def _pause(self, step: int, scores: Mapping[str, float], is_last: bool) -> None:
        self._run.pause(step, self._stats, scores, is_last)
        self._stats = Stats()
        self._scores = {}

    def finish(self) -> None:
        """Saves, and ends the run. The loop over `epochs` does so itself, unless the script leaves it early."""
        if self._total_steps and not self._run.is_over:
            self._pause_together(is_last=True)

    def save(self, value: Any, path: str | os.PathLike[str]) -> None:
        """In place of `torch.save`. Rank 0 alone writes, and a file that is there stays until the new one is whole."""
        if self.is_main:
            with binary_output(Path(path)) as out:
                torch.save(value, out)

    def _leave(self) -> None:
        """Python is about to exit. The weights and the servers stay until then, for the rest of the script."""
        if self._lockstep and not self._has_left:
            self._together("the end of the script", self._close)

    def _close(self) -> None:
        self._has_left = True
        self._world.barrier()
        if self._total_steps and not self._run.is_over:
            with self._world.alike():
                raise ConfigError(
                    f"the script ended inside its loop, and the steps after {self._run.store.committed or 0} are not "
                    "saved; call job.finish() after a break"
                )
        self._engine.close()
        self._workers.close()


def distribute(
    *objects: Any, run_dir: str | os.PathLike[str] | None = None, overrides: Overrides = (), table_std: float = 1.0
) -> tuple[Any, ...]:
    """Takes modules, optimisers, the training loader, and anything else with a `state_dict`, such as a scheduler.

    It returns a `TorchJob` and then those objects, as the newest checkpoint left them. On a dedicated server it does
    not return. Unset, `run_dir` is `runs/` and the script's name. `overrides` sets keys of the sections `run`,
    `checkpoint` and `cluster`. `table_std` is for the first values of sparse tables on the meta device.
    """
    job = TorchJob(run_dir, overrides)
    return job, *job._prepare(objects, table_std)  # noqa: SLF001
