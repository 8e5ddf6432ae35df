"""Where an embedding's samples come from."""
