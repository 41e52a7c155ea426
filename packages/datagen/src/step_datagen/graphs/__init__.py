"""Small graphs for ONNX Runtime, whose matrix products are fast on one core."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
