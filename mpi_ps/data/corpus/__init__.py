"""Text, and back-off language models."""
