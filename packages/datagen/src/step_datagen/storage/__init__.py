"""Files and folders, local or remote: atomic writes, locks, text, JSON, and resuming."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
