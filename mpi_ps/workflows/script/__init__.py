"""The user's own PyTorch script as a job."""
