"""Measures every figure of docs/benchmarks.md, and rewrites its tables and the README's."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import classify
import clicks
import deep
import dense
import faults
import kernels
import language
import line
import many_nodes
import network
import node_labels
import nodes
import page
import pass_work
import preparing
import rank_quality
import ranking
import scaling
import shop
import small_tables
import torch_jobs
import words

PARTS = [
    *(line.second_order, line.first_order, words.deepwalk, words.skipgram, words.cbow, words.subwords),
    *(clicks.logistic_one_core, clicks.logistic, clicks.factors, clicks.adult, clicks.two_servers),
    *(deep.deep_clicks, deep.frappe, deep.deep_nodes, deep.deep_servers, deep.day_by_day, deep.serving),
    *(classify.cooking, classify.labelling, classify.classify_nodes),
    *(small_tables.regression, small_tables.calibration, small_tables.typed_columns),
    *(dense.mlp, language.cslm, language.rnnlm),
    *(
        ranking.recommend,
        ranking.graph_filter,
        ranking.wn18rr,
        ranking.codex,
        ranking.shipped_triples,
        ranking.neighbours,
        ranking.link_ranking,
        ranking.ranking_ranks,
    ),
    *(torch_jobs.own_loop, torch_jobs.own_loop_nodes, torch_jobs.lora, torch_jobs.dlrm),
    *(shop.next_item, shop.shop_lists, node_labels.node_vectors, node_labels.node_features),
    *(nodes.second_node, nodes.replica_quality, nodes.dedicated_server, nodes.table_loop),
    *(many_nodes.many_nodes, many_nodes.predicted_nodes, scaling.many_ranks, scaling.span_work),
    *(rank_quality.rank_quality, pass_work.pass_work),
    *(language.perplexity, dense.accuracy, line.large, line.growth, dense.exchange, dense.sparse, kernels.kernels),
    *(preparing.prepare, preparing.libsvm, preparing.columns),
    *(network.links, network.memory, line.many_rows, faults.injected, faults.drill, faults.walltime),
]


def main() -> None:
    parts, parser = {part.__name__: part for part in PARTS}, argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with graphs/, pairs/, triples/, text/, tables/ and so on")
    parser.add_argument("--images", type=Path, help="a folder with Fashion-MNIST's four .gz files")
    parser.add_argument("--clicks", type=Path, help="a click log in LIBSVM format")
    parser.add_argument("--click-log", type=Path, help="the common name of a .csv, a .libsvm and a .vw of 2.2M clicks")
    parser.add_argument("--frappe", type=Path, help="a folder with Frappe's valid.libsvm and test.libsvm")
    parser.add_argument("--movielens", type=Path, help="a folder with ml-100k.inter and ml-100k.item")
    parser.add_argument("--groceries", type=Path, help="transactions.parquet of The Complete Journey")
    parser.add_argument("--line-binary", type=Path, help="the original C++ LINE")
    parser.add_argument("--grape-python", type=Path, help="a Python that has grape installed")
    parser.add_argument("--pecanpy", type=Path, help="the pecanpy program")
    parser.add_argument("--peer-python", type=Path, default=sys.executable, help="a Python that has the other peers")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts), help="the tables to measure")
    arguments = parser.parse_args()
    needs = {
        "mlp": ["images"],
        "accuracy": ["images"],
        "second_node": ["images", "click_log"],
        "replica_quality": ["images", "click_log"],
        "deepwalk": ["pecanpy"],
        "libsvm": ["clicks"],
        "frappe": ["frappe"],
        "shop_lists": ["movielens", "groceries"],
    }
    needs |= dict.fromkeys(["second_order", "first_order"], ("line_binary", "grape_python"))
    needs |= dict.fromkeys(["logistic_one_core", "logistic", "factors", "two_servers"], ("click_log",))
    needs |= dict.fromkeys(["dedicated_server", "many_nodes", "predicted_nodes", "columns"], ("click_log",))
    needs |= dict.fromkeys(["deep_clicks", "deep_nodes", "deep_servers", "serving"], ("click_log",))
    for name in arguments.only:  # A table without one of its peers might lack the strongest.
        if missing := [option for option in needs.get(name, ()) if not getattr(arguments, option)]:
            parser.error(f"{name} needs --{missing[0].replace('_', '-')}; give it, or leave the table out with --only")
    for name in arguments.only:
        if name == "walltime" and not os.environ.get("MPI_PS_TEST_CLUSTER"):
            command = [page.ROOT / "scripts/test-cluster", sys.executable, __file__, arguments.data, "--only", name]
            subprocess.run(command, check=True)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            table = page.markdown(parts[name](arguments, Path(scratch)))
        print(f"{name}\n\n{table}", flush=True)
        page.replace_table(page.PAGE, name, table)
    page.replace_table(page.README, "headlines", page.markdown(page.headlines()))
    page.draw_headlines()


if __name__ == "__main__":
    main()
