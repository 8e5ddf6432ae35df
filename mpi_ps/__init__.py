"""Parameter-server training for HPC batch jobs.

The public API is what `__init__.pyi` lists. Each name is imported on first use, which keeps `mpi-ps --help` quick.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(__all__) - {"TorchJob", "TorchModel", "distribute"})  # They need PyTorch; `import *` must not.
