"""The engines of embeddings: blocks that rotate, and columns."""
