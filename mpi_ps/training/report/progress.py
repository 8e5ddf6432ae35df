"""What a person sees while a job runs: a bar on a terminal, plain lines in a log, and `status.json`."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from mpi_ps.base.files import write_json
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.cluster.mpi.launcher import on_terminal

log = logging.getLogger(__name__)

STATUS = "status.json"
STATUS_SECONDS = 1.0
LINE_SECONDS = 10.0


def summary(status: dict[str, Any]) -> str:
    loss = "-" if status["loss"] is None else f"{status['loss']:.4f}"
    rate = f"{tqdm.format_sizeof(status['rate'])} {status['unit']}/s"
    return f"loss {loss}, {rate}, {tqdm.format_interval(status['seconds_left'])} left"


class Progress:
    def __init__(self, job_folder: JobFolder, step: int, total_steps: int) -> None:
        self.job_folder = job_folder
        self.started = time.monotonic()
        self.last_line = self.started
        self.next_status = 0.0
        shown = log.isEnabledFor(logging.INFO) and on_terminal()
        form = "{percentage:3.0f}%|{bar}| step {n}/{total}{postfix}"
        self.bar = tqdm(total=total_steps, initial=step, bar_format=form, ncols=100) if shown else None

    def show(self, status: dict[str, Any], details: Callable[[], dict[str, Any]]) -> None:
        """`details` grow with the ranks, so they are asked for only when they are written."""
        now = time.monotonic()
        is_last = status["state"] != "running"
        if is_last or now >= self.next_status:
            self._write_status(status | details(), began=now)
        if self.bar is not None:
            self.bar.set_postfix_str(summary(status), refresh=False)
            self.bar.update(status["step"] - self.bar.n)
        elif is_last or self._is_line_due(status, now):
            self.last_line = now
            log.info(f"step {status['step']}/{status['total_steps']}: {summary(status)}")

    def _write_status(self, status: dict[str, Any], began: float) -> None:
        """Where that is slow, it is done less often, so that it takes half a percent of the time."""
        with suppress(OSError):  # Not worth ending a job for.
            write_json(self.job_folder.run_dir / STATUS, status, self.job_folder.path)
        seconds = min(0.05, time.monotonic() - began)
        self.next_status = began + max(STATUS_SECONDS, 200 * seconds)

    def _is_line_due(self, status: dict[str, Any], now: float) -> bool:
        """A long job's lines come further apart. The last step has its line when the job ends."""
        if status["step"] == status["total_steps"]:
            return False
        wanted = max(LINE_SECONDS, (now - self.started) / 20)
        return now - self.last_line >= min(wanted, 6 * LINE_SECONDS)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
