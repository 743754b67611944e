"""Run every part of every benchmark, each in a separate process."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

for module_info in pkgutil.iter_modules([Path(__file__).parent]):
    if module_info.ispkg:
        subprocess.run([sys.executable, "-m", f"tests.benchmarks.{module_info.name}"], check=False)
    elif module_info.name not in ("__main__", "timing"):
        module = importlib.import_module(f"tests.benchmarks.{module_info.name}")
        for part in module.PARTS:
            print(f"\n{module_info.name} {part.__name__}", flush=True)
            subprocess.run([sys.executable, "-m", module.__name__, part.__name__], check=False)
