"""Trained language models."""
