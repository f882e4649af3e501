"""Exact, fast data diagnostics for training speech recognizers with Lhotse and NeMo.

Names are imported when they are first used, so `import asrdata` loads neither torch nor Lhotse.
"""

import lazy_loader

__version__ = "0.1.0"

# The names are listed in __init__.pyi.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` and `help(asrdata)` must work without the optional Lightning and transformers.
__all__ = [name for name in _names if not name.endswith("PaddingCallback")]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
