"""How ranks share the work of training."""
