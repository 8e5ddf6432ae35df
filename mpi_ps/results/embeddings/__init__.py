"""Trained vectors: look-up, scores and export."""
