"""A large card that acts as a small one."""

import gc
from contextlib import contextmanager

import torch

# The cap holds torch's allocator only, and the CUDA context takes about 0.5 GB outside it.
CAP_BYTES = 11e9 - 0.5e9


@contextmanager
def capped(size):
    """Lets torch reserve only `size` bytes of the GPU, and counts its peak from here."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    total = torch.cuda.get_device_properties().total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, size / total))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
