"""Starts MPI, and makes sure that a failure on one rank ends all of them."""

import faulthandler
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NoReturn

from mpi_ps.cluster.mpi import launcher, segments
from mpi_ps.cluster.mpi.world import World
from mpi_ps.errors import ConfigError, Error, TrainingError, from_os_error

START_SECONDS, ABORT_SECONDS = 600, 20
WITNESS_SECONDS = 2  # For the witness of a killed rank to speak, before a rank that lost contact with it does.
FAILURE = "failure.txt"
FAILED = "failed"  # In the job's folder. The rank that creates it is the one that is heard.


@contextmanager
def start_limit() -> Iterator[None]:
    """Until the ranks watch each other, only this timer ends the wait for one that never arrives."""
    with ExitStack() as stack:
        if launcher.announced()[1] > 1:
            faulthandler.dump_traceback_later(START_SECONDS, exit=True, file=2)
            stack.callback(faulthandler.cancel_dump_traceback_later)
        yield


def _require_room_for_mpi(rank: int) -> None:
    try:
        segments.require_room(launcher.local_size())
    except ConfigError as error:
        if rank != 0 and launcher.local_rank() == 0:  # Rank 0 reports errors, but its own node may have room.
            print(f"mpi-ps: error: {error}", file=sys.stderr, flush=True)
        raise


@start_limit()
def start_mpi() -> World:
    launcher.leave_lone_shell()
    rank, size, variable = launcher.announced()
    first_start = "mpi4py.MPI" not in sys.modules
    if first_start:
        _require_room_for_mpi(rank)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ConfigError(f"no MPI library found ({error}); load an MPI module, or run: pip install mpich") from None
    if MPI.COMM_WORLD.size == 1 < size:
        library = launcher.short_name(MPI.Get_library_version())
        raise ConfigError(
            f"{variable} says that there are {size} tasks, but task {rank} started alone as rank 0 of 1: the launcher "
            f"does not match the MPI library ({library}). Use that library's own mpirun, or srun --mpi=pmi2 for MPICH "
            "and srun --mpi=pmix for Open MPI"
        )
    world = World(MPI.COMM_WORLD.Dup())
    world.barrier()
    if first_start:
        segments.unlink_mapped()
    return world


def record_failure(world: World, error: BaseException) -> None:
    """For an error that ends every rank by itself. Call it while the run folder is still claimed."""
    if world.is_root and world.job:
        with suppress(OSError):
            world.job.write_text(world.job.run_dir / FAILURE, f"{describe(error, world)}\n")


def _is_mpi_error(error: BaseException) -> bool:
    from mpi4py import MPI

    return isinstance(error, MPI.Exception)


def abort_unless_agreed(error: BaseException, world: World) -> None:
    """Ranks that are not raising this error too would wait for ever."""
    if world.size > 1 and not (isinstance(error, Error) and error.agreed):
        if _is_mpi_error(error):
            time.sleep(WITNESS_SECONDS)
        failure = describe(error, world)
        abort(world, str(failure), failure.exit_code)


def abort(world: World, message: str, exit_code: int) -> NoReturn:
    """Ends every rank. When several fail at once, the first to say so is the one that is heard."""
    first = True
    if job := world.job:
        try:
            (job.path / FAILED).touch(exist_ok=False)
            job.write_text(job.run_dir / FAILURE, message + "\n")
        except OSError as error:
            first = not isinstance(error, FileExistsError)
    with suppress(OSError):
        if first:
            print(f"mpi-ps: error: {message}", file=sys.stderr, flush=True)
        sys.stdout.flush()
    time.sleep(0.2 if first else 3)  # Launchers drop output that is still on its way when the job ends.
    if world.size > 1:
        faulthandler.dump_traceback_later(ABORT_SECONDS, exit=True, file=2)  # MPI may not expect this thread.
        world.comm.Abort(exit_code)
    os._exit(exit_code)


def describe(error: BaseException, world: World) -> Error:
    if isinstance(error, OSError):
        return from_os_error(error)
    if isinstance(error, Error):
        return error
    if isinstance(error, KeyboardInterrupt):
        forced = TrainingError(
            f"interrupted while {world.activity}; run the same command to go on from the last checkpoint"
        )
        forced.exit_code = 128 + signal.SIGINT
        return forced
    if isinstance(error, MemoryError):
        return TrainingError(
            f"rank {world.rank} on {world.host} ran out of memory while {world.activity} ({error}); "
            "allow it more, or use more nodes or a smaller model"
        )
    if _is_mpi_error(error):
        detail = str(error).strip().rpartition("\n")[2]
        return TrainingError(
            f"rank {world.rank} on {world.host} lost contact with another rank while {world.activity} ({detail}); "
            "see whether a node or the network failed, and run the same command to go on"
        )
    cause = f"called sys.exit({error.code!r})" if isinstance(error, SystemExit) else f"raised {error!r}"
    trace = "".join(traceback.format_exception(error)).rstrip()
    return TrainingError(f"rank {world.rank} on {world.host} {cause} while {world.activity}\n{trace}")


@contextmanager
def session() -> Iterator[World]:
    """An error that all ranks agreed on is raised on all; any other ends the job."""
    world = start_mpi()
    logger = logging.getLogger("mpi_ps")
    level = logger.level
    if not world.is_root:
        logger.setLevel(logging.ERROR)
    try:
        yield world
    except BaseException as error:
        abort_unless_agreed(error, world)
        failure = describe(error, world)
        if failure is error or isinstance(error, KeyboardInterrupt):
            raise
        raise failure from error
    finally:
        logger.setLevel(level)
    world.comm.Free()
