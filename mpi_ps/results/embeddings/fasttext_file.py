"""Writes a subword model as fastText's .bin file, which fastText and gensim can load."""

from functools import partial
from typing import IO

from mpi_ps.base.arrays import Array
from mpi_ps.results import fasttext_format as fasttext
from mpi_ps.results.embeddings.model import Embeddings


def write_subwords(model: Embeddings, trained_buckets: Array, out: IO[bytes]) -> None:
    """`trained_buckets` has the hash bucket of each row of the model's table "ngram"."""
    config = model.origin.config
    tables = model.origin.tables
    words = len(model.ids)
    settings = fasttext.FasttextSettings(
        dim=model.dim,
        window=config["model"]["window"],
        epochs=config["train"]["epochs"],
        min_count=config["data"]["min_count"],
        negatives=config["model"]["negatives"],
        word_ngrams=1,
        loss=fasttext.NEGATIVE_SAMPLING,
        model=fasttext.CBOW if config["model"]["mode"] == "cbow" else fasttext.SKIP_GRAM,
        buckets=config["model"]["buckets"],
        min_n=config["model"]["min_n"],
        max_n=config["model"]["max_n"],
        sample=config["model"]["sample"],
    )
    settings.write(out)
    fasttext.write_dictionary(out, model.ids, tables.whole("counts"))

    # The input matrix has a row for each word, without its n-grams, and then one for each bucket.
    fasttext.start_matrix(out, words + settings.buckets, model.dim)
    fasttext.write_rows(out, words, model.dim, partial(tables.take, "own"))
    buckets = fasttext.all_buckets(model.dim, trained_buckets, partial(tables.take, "ngram"))
    fasttext.write_rows(out, settings.buckets, model.dim, buckets)

    fasttext.start_matrix(out, words, model.dim)
    fasttext.write_rows(out, words, model.dim, partial(tables.take, "context"))
