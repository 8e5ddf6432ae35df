"""Trains implicit's ALS on user-item pairs, and ranks the unseen items of every user.

usage: implicit_als.py TRAIN SEED OUTPUT.npy
"""

import json
import os
import sys
import time

import psutil

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # It has threads of its own.

import implicit
import numpy as np
import pandas as pd
from scipy import sparse

pairs = pd.read_csv(sys.argv[1], sep="\t")
seen = sparse.csr_matrix((np.ones(len(pairs), np.float32), (pairs["user"], pairs["item"])))
model = implicit.als.AlternatingLeastSquares(128, 60, 40, iterations=15, num_threads=2, random_state=int(sys.argv[2]))
model.fit(seen, show_progress=False)
trained = time.time()
np.save(sys.argv[3], model.recommend(np.arange(seen.shape[0]), seen, N=20)[0])
print(json.dumps({"train": trained - psutil.Process().create_time(), "rank": time.time() - trained}))
