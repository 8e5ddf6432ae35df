"""GRAPE's second-order LINE with its own defaults. usage: grape_line.py EDGES OUT.npz"""

import json
import sys
import time

import numpy as np
from grape import Graph
from grape.embedders import SecondOrderLINEEnsmallen

graph = Graph.from_csv(
    edge_path=sys.argv[1],
    edge_list_separator=" ",
    edge_list_header=False,
    sources_column_number=0,
    destinations_column_number=1,
    directed=False,
    name="graph",
)
start = time.perf_counter()
tables = SecondOrderLINEEnsmallen(embedding_size=128, epochs=100).fit_transform(graph).get_all_node_embedding()
seconds = time.perf_counter() - start
np.savez(sys.argv[2], ids=np.array(tables[0].index, str), vectors=tables[0].to_numpy(np.float32))
print("\n" + json.dumps({"seconds": seconds}))
