"""Built-in models that take many steps in one call of a kernel, for a synchronous team in shared memory."""
