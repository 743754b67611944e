"""These fail if numba changes an internal that `bnppl.utils.jit` relies on."""

import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import bnppl.utils
from bnppl.utils.jit import call_at, compile_to_address, jit, jit_internal

CALLEE = """
from bnppl.constants import FACTOR
from bnppl.utils.jit import jit_internal

@jit_internal
def get_constant():
    return {} * FACTOR
"""
CALLER = """
from bnppl.callee import get_constant
from bnppl.utils.jit import compile_to_address, jit, jit_internal

@jit
def call_directly():
    return get_constant()

@jit_internal
def call_by_address():
    return get_constant()
"""
SCRIPT = """
import ctypes
from bnppl.caller import call_by_address, call_directly, compile_to_address

callback = ctypes.CFUNCTYPE(ctypes.c_double)(compile_to_address(call_by_address, ()))
print(call_directly(), callback(), call_directly.stats.cache_hits.total())
"""
BLOCKED_COMPILATION = """
import signal, threading
from numba.extending import overload
from bnppl.utils.jit import jit
from bnppl.utils.parallel import map_parallel

def block(): ...

@overload(block)
def block_compiler():
    while True:
        try:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            threading.Event().wait()
        except KeyboardInterrupt:  # as in LLVM, which does not check for signals
            pass

@jit
def identity(value):
    block()
    return value

signal.signal(signal.SIGINT, signal.default_int_handler)
"""


@jit_internal
def scale_element(values, index):
    return 2.0 * values[index]


def test_jit_cache_is_invalidated_by_callees_and_adapters(tmp_path):
    package = tmp_path / "bnppl"
    (package / "utils").mkdir(parents=True)
    for name in "jit.py", "struct_pointer.py", "parallel.py", "errors.py", "messages.py":
        shutil.copy(Path(bnppl.utils.__file__).with_name(name), package / "utils")
    (package / "__init__.py").touch()
    (package / "caller.py").write_text(CALLER)
    (package / "constants.py").write_text("FACTOR = 1")

    def run_script():
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    (package / "callee.py").write_text(CALLEE.format(1.0))
    assert run_script() == "1.0 1.0 0"
    assert run_script() == "1.0 1.0 1"
    (package / "callee.py").write_text(CALLEE.format(2.0))
    assert run_script() == "2.0 2.0 0"
    for name in "jit.py", "struct_pointer.py":
        with (package / "utils" / name).open("a") as file:
            file.write("# edited\n")
        assert run_script() == "2.0 2.0 0"
    (package / "constants.py").write_text("FACTOR = 3")
    assert run_script() == "6.0 6.0 0"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("call", ["identity(1)", "list(map_parallel(identity, [1, 2]))"])
def test_jit_compilation_does_not_delay_exit_after_keyboard_interrupt(tmp_path, call):
    (script := tmp_path / "script.py").write_text(BLOCKED_COMPILATION + call)
    result = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=120, check=False
    )
    assert result.stderr.endswith("KeyboardInterrupt\n")


def test_jit_internal_compiles_once_for_all_literal_arguments():
    @numba.njit
    def add_elements(values):
        return scale_element(values, 0) + scale_element(values, 1)

    assert add_elements(np.array([1.0, 10.0])) == 22
    assert scale_element.signatures == [(numba.float64[::1], numba.int64)]


def test_jit_internal_disables_reference_counting():
    @jit_internal
    def allocate_array():
        return np.zeros(3)[0]

    with pytest.raises(numba.NumbaError, match="NRT"):
        numba.njit(lambda: allocate_array())()


def test_call_at_calls_the_function_at_an_address():
    @jit
    def call_address(address, values):
        return call_at(address, (values, len(values) - 1))

    address = compile_to_address(scale_element, (numba.float64[::1], numba.int64))
    assert call_address(address, np.array([1.0, 10.0])) == 20
