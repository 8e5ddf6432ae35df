"""What every layer may use: arrays, pieces, settings, files, randomness and plug-ins."""
