"""gensim in its fastest mode, with the settings of configs/word2vec.toml. usage: CORPUS MODE SEED OUT.bin"""

import json
import sys
import time

from gensim.models import Word2Vec

corpus, skipgram = sys.argv[1], sys.argv[2] == "skipgram"
settings = {"vector_size": 100, "window": 5, "negative": 5, "sample": 1e-4, "min_count": 5}
model = Word2Vec(sg=skipgram, alpha=0.025 if skipgram else 0.05, workers=2, seed=int(sys.argv[3]), **settings)
model.build_vocab(corpus_file=corpus)
start = time.perf_counter()
model.train(corpus_file=corpus, total_words=model.corpus_total_words, epochs=5)
seconds = time.perf_counter() - start
model.wv.save_word2vec_format(sys.argv[4], binary=True)
print(json.dumps({"rate": 5 * model.corpus_total_words / seconds}))
