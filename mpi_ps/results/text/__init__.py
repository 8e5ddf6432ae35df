"""Using a text classifier: ours, or one from fastText."""
