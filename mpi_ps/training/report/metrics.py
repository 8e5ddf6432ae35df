"""`metrics.jsonl`: one JSON object a line, in the order of the steps."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpi_ps.base.files import naming, replacing

METRICS = "metrics.jsonl"


def read_metrics(run_dir: Path) -> list[dict[str, Any]]:
    records = []
    with suppress(FileNotFoundError):
        for line in (run_dir / METRICS).read_bytes().splitlines():
            with suppress(ValueError):  # A kill can cut the last line short.
                records.append(json.loads(line))
    return records


def last_record(run_dir: Path) -> dict[str, Any]:
    return (read_metrics(run_dir) or [{}])[-1]


class MetricsLog:
    def __init__(self, run_dir: Path, step: int, tensorboard: bool) -> None:
        """Drops the records after `step`, which the resumed run will write again."""
        self.path = run_dir / METRICS
        kept = [record for record in read_metrics(run_dir) if record["step"] <= step]
        with replacing(self.path) as temporary:
            temporary.write_text("".join(json.dumps(record) + "\n" for record in kept))
        self.board = None
        if tensorboard:
            from tensorboardX import SummaryWriter

            self.board = SummaryWriter(str(run_dir / "tensorboard"), purge_step=step + 1)

    def append(self, *records: dict[str, Any]) -> None:
        with naming(self.path), self.path.open("a") as stream:
            stream.write("".join(json.dumps(record) + "\n" for record in records))
        for record in records:
            for name, value in record.items():
                if self.board and isinstance(value, float):
                    self.board.add_scalar(name, value, record["step"])

    def close(self) -> None:
        if self.board:
            self.board.close()
