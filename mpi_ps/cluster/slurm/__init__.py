"""Batch scripts, and what the scheduler says."""
