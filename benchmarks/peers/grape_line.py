"""GRAPE's LINE with its own defaults. usage: grape_line.py EDGES ORDER SEED OUT.npz"""

import json
import sys
import time

import numpy as np
from grape import Graph
from grape.embedders import FirstOrderLINEEnsmallen, SecondOrderLINEEnsmallen

graph = Graph.from_csv(
    edge_path=sys.argv[1],
    edge_list_separator=" ",
    edge_list_header=False,
    sources_column_number=0,
    destinations_column_number=1,
    directed=False,
    name="graph",
)
embedder = {"1": FirstOrderLINEEnsmallen, "2": SecondOrderLINEEnsmallen}[sys.argv[2]]
start = time.perf_counter()
fitted = embedder(embedding_size=128, epochs=100, random_state=int(sys.argv[3])).fit_transform(graph)
seconds, table = time.perf_counter() - start, fitted.get_all_node_embedding()[0]
np.savez(sys.argv[4], ids=np.array(table.index, str), vectors=table.to_numpy(np.float32))
print("\n" + json.dumps({"rate": 100 * graph.get_number_of_directed_edges() / seconds}))
