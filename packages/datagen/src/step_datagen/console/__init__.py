"""What all commands share: flags made from settings, error reporting, progress and pages."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
