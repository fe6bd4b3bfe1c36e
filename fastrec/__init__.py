"""A fast recommender engine. Names are imported on first use, so that `--help` starts at once.

`__init__.pyi` lists them, for type checkers and for the loader alike.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
