"""What the commands and the Python API do, from a config or a run folder to the result."""
