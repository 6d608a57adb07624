"""The registry of methods. Every file in this folder is imported, and registers its own."""

import importlib
import pkgutil

from .registry import METHODS, Method, method

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

__all__ = ["METHODS", "Method", "method"]
