"""QuickSplat: posed photos of a room to a mesh.

    result = quicksplat_ns.reconstruct(quicksplat_ns.load_capture("scene/"))
    quicksplat_ns.write_mesh(result.mesh, "mesh.ply")

These names load on first use, because every Nerfstudio command imports this package.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_HOMES = {
    "QuickSplatError": "errors",
    "Settings": "settings",
    "load_capture": "readers",
    "reconstruct": "reconstruct",
    "write_mesh": "mesh",
}
__all__ = list(_HOMES)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `reconstruct` would otherwise hide the function of that name.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
