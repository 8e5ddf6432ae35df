"""The ten nearest of every vector, by faiss's exact index.

usage: faiss_neighbours.py VECTORS.npy OUTPUT.npy
"""

import sys

import faiss
import numpy as np

vectors = np.load(sys.argv[1])
faiss.normalize_L2(vectors)
index = faiss.IndexFlatIP(vectors.shape[1])
index.add(vectors)
np.save(sys.argv[2], index.search(vectors, 11)[1][:, 1:])
