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

FAILURE = "failure.txt"  # In the run folder. It holds the message.
FAILURE_MARKER = "failed"  # In the job's folder. Only the rank that creates it reports its error.

START_SECONDS = 600  # The longest wait for all ranks to start.
ABORT_SECONDS = 20  # The longest wait for MPI to end the job.
KILL_REPORT_SECONDS = 2  # A rank that lost contact waits so long for a killed rank to be reported.
OUTPUT_SECONDS = 0.2  # For an error message to reach the launcher.
FIRST_FAILURE_SECONDS = 3  # A rank that failed later gives the first one so long to end the job.

STDERR_DESCRIPTOR = 2
EXIT_INTERRUPTED = 128 + signal.SIGINT  # As a shell reports a command that Ctrl-C ended.


def _exit_after(seconds: float) -> None:
    """Sets a timer that prints every thread's traceback, and then ends this process."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=STDERR_DESCRIPTOR)


@contextmanager
def start_limit() -> Iterator[None]:
    """Limits the wait for a rank that never arrives, until the ranks can watch each other."""
    with ExitStack() as stack:
        if launcher.announced().size > 1:
            _exit_after(START_SECONDS)
            stack.callback(faulthandler.cancel_dump_traceback_later)
        yield


def _require_room_for_mpi(rank: int) -> None:
    try:
        segments.require_room(launcher.local_size())
    except ConfigError as error:
        # Errors are left to rank 0, but its node may have room. So each node reports this one.
        if rank != 0 and launcher.local_rank() == 0:
            print(f"mpi-ps: error: {error}", file=sys.stderr, flush=True)
        raise


@start_limit()
def start_mpi() -> World:
    launcher.leave_lone_shell()
    announced = launcher.announced()
    first_start = "mpi4py.MPI" not in sys.modules
    if first_start:
        _require_room_for_mpi(announced.rank)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ConfigError(f"no MPI library found ({error}); load an MPI module, or run: pip install mpich") from None
    if MPI.COMM_WORLD.size == 1 and announced.size > 1:
        library = launcher.short_name(MPI.Get_library_version())
        raise ConfigError(
            f"{announced.variable} says that there are {announced.size} tasks, "
            f"but task {announced.rank} started alone as rank 0 of 1: "
            f"the launcher does not match the MPI library ({library}). "
            "Use that library's own mpirun, or srun --mpi=pmi2 for MPICH "
            "and srun --mpi=pmix for Open MPI"
        )
    world = World(MPI.COMM_WORLD.Dup())
    world.barrier()
    if first_start:
        segments.unlink_mapped()
    return world


def record_failure(world: World, error: BaseException) -> None:
    """Saves an error that every rank raises. Call it while the run folder is still claimed."""
    if world.is_root and world.claimed_folder:
        with suppress(OSError):
            world.claimed_folder.write_text(world.claimed_folder.run_dir / FAILURE, f"{describe(error, world)}\n")


def _is_mpi_error(error: BaseException) -> bool:
    from mpi4py import MPI

    return isinstance(error, MPI.Exception)


def abort_unless_agreed(error: BaseException, world: World) -> None:
    """Ends the job unless every rank is raising this error. The others would wait for ever."""
    agreed = isinstance(error, Error) and error.agreed
    if world.size == 1 or agreed:
        return
    if _is_mpi_error(error):
        time.sleep(KILL_REPORT_SECONDS)
    failure = describe(error, world)
    abort(world, str(failure), failure.exit_code)


def _record_if_first(world: World, message: str) -> bool:
    """Saves the message in the run folder. Returns False if another rank has failed before."""
    job_folder = world.claimed_folder
    if not job_folder:
        return True
    try:
        (job_folder.path / FAILURE_MARKER).touch(exist_ok=False)
        job_folder.write_text(job_folder.run_dir / FAILURE, message + "\n")
    except FileExistsError:
        return False
    except OSError:  # There is no telling, and a message twice is better than none.
        return True
    return True


def abort(world: World, message: str, exit_code: int) -> NoReturn:
    """Ends every rank. When several fail at once, only the first prints its message."""
    is_first = _record_if_first(world, message)
    with suppress(OSError):
        if is_first:
            print(f"mpi-ps: error: {message}", file=sys.stderr, flush=True)
        sys.stdout.flush()
    # Launchers drop output that is still on its way when the job ends.
    time.sleep(OUTPUT_SECONDS if is_first else FIRST_FAILURE_SECONDS)
    if world.size > 1:
        _exit_after(ABORT_SECONDS)  # Abort may hang if MPI does not expect a call from this thread.
        world.comm.Abort(exit_code)
    os._exit(exit_code)


def describe(error: BaseException, world: World) -> Error:
    """Turns any exception into an error with a message for the user and an exit code."""
    if isinstance(error, OSError):
        return from_os_error(error)
    if isinstance(error, Error):
        return error
    if isinstance(error, KeyboardInterrupt):
        interruption = TrainingError(
            f"interrupted while {world.activity}; run the same command to go on from the last checkpoint"
        )
        interruption.exit_code = EXIT_INTERRUPTED
        return interruption
    this_rank = f"rank {world.rank} on {world.host}"
    if isinstance(error, MemoryError):
        return TrainingError(
            f"{this_rank} ran out of memory while {world.activity} ({error}); "
            "allow it more, or use more nodes or a smaller model"
        )
    if _is_mpi_error(error):
        _, _, last_line = str(error).strip().rpartition("\n")
        return TrainingError(
            f"{this_rank} lost contact with another rank while {world.activity} ({last_line}); "
            "see whether a node or the network failed, and run the same command to go on"
        )
    cause = f"raised {error!r}"
    if isinstance(error, SystemExit):
        cause = f"called sys.exit({error.code!r})"
    trace = "".join(traceback.format_exception(error)).rstrip()
    return TrainingError(f"{this_rank} {cause} while {world.activity}\n{trace}")


@contextmanager
def session() -> Iterator[World]:
    """Runs the block under MPI. An agreed error is raised on all ranks; any other ends the job."""
    world = start_mpi()
    logger = logging.getLogger("mpi_ps")
    previous_level = logger.level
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
        logger.setLevel(previous_level)
    world.comm.Free()
