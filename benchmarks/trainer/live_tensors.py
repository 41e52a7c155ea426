"""Peak memory on any device, from the tensors that are alive."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class LiveTensors(TorchDispatchMode):
    """Counts each storage from when an operator first touches it until it is freed."""

    def __init__(self, *already):
        super().__init__()
        self.peak = self._alive = 0
        self._counted = set()
        self._count(already)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        self._count((args, result))
        return result

    def _count(self, values):
        for value in tree_leaves(values):
            if isinstance(value, torch.Tensor):
                storage = value.untyped_storage()
                if id(storage) not in self._counted:
                    self._counted.add(id(storage))
                    self._alive += storage.nbytes()
                    weakref.finalize(storage, self._freed, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._alive)

    def _freed(self, key, size):
        self._counted.remove(key)
        self._alive -= size
