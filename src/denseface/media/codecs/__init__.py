"""One module for each image format.

A module defines `create_decoder(file) -> Decoder` and, if the format is written, `encode(pages) -> bytes`.
"""

import importlib
from types import ModuleType


def import_codec(name: str) -> ModuleType:
    """Import the module that the format table names. Each loads its own library, so only when needed."""
    return importlib.import_module(f"{__name__}.{name}")
