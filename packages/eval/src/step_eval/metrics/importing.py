"""Importing the metric that `MODULE:FUNCTION` or `FILE.py:FUNCTION` names."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from step_datagen import StepError

_MODULE_NAME = "_step_eval_metric"


class NamedMetric:
    """A user's function with the modules beside its file, which no other metric sees.

    Making one runs the user's code, so never pass it stored text.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._module, _, self._function = name.rpartition(":")
        self._file = Path(self._module.removesuffix(".py") + ".py").absolute()
        self._is_file = self._module.endswith(".py") or self._file.is_file()
        self._folder = str(self._file.parent)
        found = {module.name for module in pkgutil.iter_modules([self._folder])}
        # A file that is named like a library must still be able to import that library.
        self._siblings = (
            found - sys.stdlib_module_names - {self._file.stem if self._is_file else ""}
        )
        self._imported: dict[str, ModuleType] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return NamedMetric, (self.name,)

    @cached_property
    def function(self) -> Any:
        importlib.invalidate_caches()
        try:
            with self.imports():
                if not self._is_file:
                    return getattr(importlib.import_module(self._module), self._function)
                module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
                module.__file__ = str(self._file)
                # From the source: cached bytecode misses an edit within the same second.
                exec(compile(self._file.read_bytes(), self._file, "exec"), vars(module))
                return getattr(module, self._function)
        except Exception as error:  # The user's module can raise anything.
            cause = f"{type(error).__name__}: {error}".replace(_MODULE_NAME, self._module)
            raise StepError(f"cannot import the metric {self.name} ({cause})") from None

    @contextmanager
    def imports(self) -> Iterator[None]:
        """Within this block, `import` takes the modules beside the metric's file."""
        others = self._take_out_siblings()
        wrote_no_bytecode = sys.dont_write_bytecode
        sys.modules.update(self._imported)
        sys.meta_path.insert(0, self)
        sys.path.append(self._folder)  # For packages without an `__init__.py`.
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            sys.dont_write_bytecode = wrote_no_bytecode
            from_end = sys.path[::-1].index(self._folder)  # The caller's path may have it too.
            del sys.path[-1 - from_end]
            sys.meta_path.remove(self)
            self._imported = self._take_out_siblings()
            sys.modules.update(others)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self._folder]) if name in self._siblings else None

    def _take_out_siblings(self) -> dict[str, ModuleType]:
        tops = {_MODULE_NAME, *self._siblings}
        names = [name for name in sys.modules if name.partition(".")[0] in tops]
        return {name: sys.modules.pop(name) for name in names}
