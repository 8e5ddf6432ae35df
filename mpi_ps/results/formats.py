"""The formats that a file's suffix stands for."""

SUFFIXES = {".bin": "binary", ".npy": "npy", ".h5": "hdf5", ".hdf5": "hdf5", ".tsv": "tsv"}
SUFFIXES |= {".npz": "npz", ".safetensors": "safetensors"}
