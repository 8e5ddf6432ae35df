"""Other frameworks' models."""
