"""Texts with labels: from fastText's lines or a table's columns to bags of words and n-grams."""
