"""`metrics.jsonl`: one JSON object a line, in the order of the steps."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpi_ps.base.files import naming
from mpi_ps.base.job_folder import JobFolder

METRICS = "metrics.jsonl"
MODEL_STEP = "model_step"  # In a run's last record: the step of the model whose test scores it holds.


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    records = []
    with suppress(FileNotFoundError):
        for line in (run_dir / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # A kill can cut the last line short.
                records.append(json.loads(line))
    return records


def last_record(run_dir: Path) -> dict[str, Any]:
    records = read_metrics(run_dir)
    return records[-1] if records else {}


def _lines(*records: dict[str, Any]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


class MetricsLog:
    """The file stays open, so this job's records can never land in that of a job which has taken the run folder."""

    def __init__(self, job_folder: JobFolder, step: int, tensorboard: bool) -> None:
        """Drops the records after `step`, which the resumed run will write again."""
        self.path = job_folder.run_dir / METRICS
        kept = [record for record in read_metrics(job_folder.run_dir) if record["step"] <= step]
        self.last = kept[-1] if kept else {}
        with job_folder.replacing(self.path) as temporary:
            self.stream = temporary.open("wb", buffering=0)
            self._write(_lines(*kept))
        self.board = None
        if tensorboard:
            from tensorboardX import SummaryWriter

            job_folder.make_folder(job_folder.run_dir / "tensorboard")
            self.board = SummaryWriter(str(job_folder.run_dir / "tensorboard"), purge_step=step + 1)

    def _write(self, data: bytes) -> None:
        with naming(self.path):
            while data:
                written = self.stream.write(data)
                data = data[written:]
            os.close(os.dup(self.stream.fileno()))  # NFS sends a file's changes when it is closed.

    def _plot(self, values: dict[str, Any], step: int) -> None:
        for name, value in values.items():
            if self.board and isinstance(value, float):
                self.board.add_scalar(name, value, step)

    def append(self, *records: dict[str, Any]) -> None:
        self._write(_lines(*records))
        for record in records:
            self._plot(record, record["step"])
            self.last = record

    def amend(self, values: dict[str, Any]) -> None:
        """Adds to the record that was appended last."""
        if not self.last:  # The user has removed the metrics of earlier jobs.
            return
        with naming(self.path):
            self.stream.seek(-len(_lines(self.last)), os.SEEK_CUR)
        self.last = self.last | values
        self._write(_lines(self.last))
        with naming(self.path):
            self.stream.truncate()
        self._plot(values, self.last["step"])

    def close(self) -> None:
        with suppress(OSError):  # Every write has already been sent.
            self.stream.close()
        if self.board:
            self.board.close()
