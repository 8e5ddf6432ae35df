"""GF-CF (Shen et al. 2021): a linear filter on the graph of items, plus a low-pass one from its singular vectors.

usage: gf_cf.py TRAIN SEED OUTPUT.npy
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

RANK = 256
LOW_PASS_WEIGHT = 0.3
POWER_ITERATIONS = 2  # More take longer, and give the same recall.
USERS_AT_ONCE = 512
LIST_LENGTH = 20

pairs = pd.read_csv(sys.argv[1], sep="\t")
seen = sparse.csr_array((np.ones(len(pairs), np.float32), (pairs["user"], pairs["item"])))
user_roots = np.sqrt(seen.sum(axis=1).clip(1))
item_roots = np.sqrt(seen.sum(axis=0).clip(1))
normalised = sparse.csr_array(sparse.diags_array(1 / user_roots) @ seen @ sparse.diags_array(1 / item_roots))
_, _, singular = randomized_svd(normalised, RANK, n_iter=POWER_ITERATIONS, random_state=int(sys.argv[2]))
trained = time.time()

linear = sparse.csr_array(normalised.T @ normalised)
into_spectrum = np.ascontiguousarray((singular / item_roots).T)
out_of_spectrum = LOW_PASS_WEIGHT * singular * item_roots


def best_items(first: int) -> np.ndarray:
    users = seen[first : first + USERS_AT_ONCE]
    scores = users @ into_spectrum @ out_of_spectrum + (users @ linear).toarray()
    scores[users.nonzero()] = -np.inf
    return np.argpartition(-scores, LIST_LENGTH, axis=1)[:, :LIST_LENGTH].copy()


with threadpool_limits(1), ThreadPoolExecutor(2) as pool:
    np.save(sys.argv[3], np.vstack(list(pool.map(best_items, range(0, seen.shape[0], USERS_AT_ONCE)))))
print(json.dumps({"train": trained - psutil.Process().create_time(), "rank": time.time() - trained}))
