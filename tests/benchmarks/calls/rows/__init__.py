"""One module of rows for each topic. Peers are imported inside their jobs."""

import importlib
import pkgutil


def register_all_cases():
    for module_info in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module_info.name}")
