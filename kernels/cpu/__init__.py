"""The CPU kernels. A module is imported on first use, because Numba is slow to import."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
