"""The parameter server under the user's own PyTorch loop."""
