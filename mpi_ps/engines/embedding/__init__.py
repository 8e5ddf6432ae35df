"""The engines that train embeddings: by blocks of rows, by bags, and by columns. `strategy.py` chooses one."""
