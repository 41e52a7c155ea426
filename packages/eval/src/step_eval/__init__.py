"""Benchmarks, metrics, head analysis and reports for STEP models.

`__init__.pyi` lists the public names. Each is loaded on first use, so `--help` waits for none.
"""

import lazy_loader

from step_datagen.console import limit_thread_spinning

limit_thread_spinning()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
