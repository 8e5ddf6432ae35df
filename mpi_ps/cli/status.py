import argparse
import json
import time

from mpi_ps.cli.options import add_json, add_run, print_table, print_values, size


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.training.report.progress import summary
    from mpi_ps.training.report.status import read_status

    status = read_status(arguments.run)
    if arguments.json:
        print(json.dumps(status))
        return
    lines = {"state": status["state"], "failure": status["failure"], "last checkpoint": status["last_checkpoint"]}
    if "step" in status:
        lines |= {
            "progress": f"step {status['step']:,} of {status['total_steps']:,}: {summary(status)}",
            "updated": f"{time.time() - status['updated']:.0f} s ago",
            "staleness": status["staleness"] and "mean {mean:.2f}, at most {max}".format(**status["staleness"]),
            "slowest rank": status.get("slowest_rank"),
            "stragglers": ", ".join(map(str, status["stragglers"])) or "none",
        }
    print_values({name: value for name, value in lines.items() if value is not None}, False)
    rows = [
        [rank["rank"], rank["host"], f"{rank['samples_per_second']:,.0f}"]
        + [f"{rank.get(f'{kind}_seconds', 0):.1f}" for kind in ("compute", "wait", "communication", "io")]
        + [size(rank["peak_memory"]), rank["activity"] if status["state"] not in ("finished", "stopped") else ""]
        for rank in status["ranks"]
    ]
    if rows:
        print()
        times = ["compute s", "waiting s", "communication s", "saving s"]
        print_table(["rank", "host", "samples/s", *times, "memory", "last seen"], rows)
