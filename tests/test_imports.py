import subprocess
import sys

# Dependencies add filters of their own on first import, so only a second import is compared.
SCRIPT = """
import importlib, pkgutil, sys, warnings

def import_package():
    package = importlib.import_module("bnppl")
    for module in pkgutil.walk_packages(package.__path__, "bnppl."):
        if module.name != "bnppl.__main__":
            importlib.import_module(module.name)

filters = list(warnings.filters)
import bnppl
assert warnings.filters == filters, warnings.filters

import_package()
for name in [name for name in sys.modules if name.partition(".")[0] == "bnppl"]:
    del sys.modules[name]
warnings.resetwarnings()
import_package()
assert not warnings.filters, warnings.filters
"""


def test_import_changes_no_warnings_filter():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
