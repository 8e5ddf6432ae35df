"""The loop that every kind shares, with its config and its reports."""
