"""Starting ranks, and messages between them."""
