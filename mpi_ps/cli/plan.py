import argparse
import json

from mpi_ps.cli.options import add_config, add_json, positive, print_table, print_values, size


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("-n", "--ranks", type=positive, default=1, help="(%(default)s)")
    parser.add_argument("--ranks-per-node", type=positive, help="(default: all on one node)")
    parser.add_argument("--bandwidth", type=float, default=10, metavar="GBIT/S", help="of a node's link (%(default)s)")
    parser.add_argument("--latency", type=float, default=50, metavar="MICROSECONDS", help="of a message (%(default)s)")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from mpi_ps.workflows.plan import plan

    shape = arguments.ranks, arguments.ranks_per_node or arguments.ranks
    result = plan(arguments.config, arguments.set, *shape, arguments.bandwidth, arguments.latency / 1e6)
    if arguments.json:
        print(json.dumps(result))
        return
    rows = [[r["rank"], r["role"], r["holds"], size(r["memory"]), size(r["bytes_per_step"])] for r in result["ranks"]]
    print_table(["rank", "role", "holds", "memory", "sends a step"], rows)
    summary = {
        "runs on": result["path"],
        "steps": f"{result['steps']:,}",
        "memory on the fullest node": size(result["node_memory"]),
        "traffic a step": size(result["bytes_per_step"]),
        "of that, between nodes": size(result["network_bytes_per_step"]),
        "network time a step": f"{result['network_seconds_per_step'] * 1e3:.2f} ms",
        "checkpoint": size(result["checkpoint_bytes"]),
    }
    if seconds := result["seconds_per_step"]:
        summary["training, on cores like these"] = (
            f"{seconds * 1e3:.2f} ms a step, {seconds * result['steps']:,.0f} s in all"
        )
    print()
    print_values(summary, False)
    if curve := result["seconds_by_nodes"]:
        print()
        rows = [[point["nodes"], f"{point['seconds']:,.1f}"] for point in curve]
        print_table([f"nodes of {shape[1]} ranks", "predicted seconds"], rows)
        if result["nodes_that_pay"] < curve[-1]["nodes"]:
            print(f"\nnote: more nodes than {result['nodes_that_pay']} do not pay")
    for note in (result["why_slower"], result["why_idle"]):
        if note:
            print(f"\nnote: {note}")
