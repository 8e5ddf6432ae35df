"""The ranks and the machines that they run on."""
