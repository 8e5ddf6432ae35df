"""ProNE (Zhang et al. 2019) from the package nodevectors, with its defaults and 128 dimensions.

usage: prone.py EDGES OUTPUT.npz
"""

import sys

import numpy as np
import pandas as pd
from nodevectors import ProNE
from scipy import sparse

ids, ends = np.unique(pd.read_csv(sys.argv[1], sep=r"\s+", header=None).to_numpy(), return_inverse=True)
arcs = np.concatenate([ends, ends[:, ::-1]])
graph = sparse.csr_matrix((np.ones(len(arcs), np.float32), arcs.T), shape=(len(ids), len(ids)))
np.savez(sys.argv[2], ids=ids.astype(str), vectors=ProNE(n_components=128, verbose=False).fit_transform(graph))
