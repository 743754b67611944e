"""JIT compilation. Only this module and `struct_pointer` use numba's internals."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, cast, overload

import numba
import numpy as np
from llvmlite import ir
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic

from bnppl.utils.parallel import run_interruptibly

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_FLAGS = frozendict(nogil=True, error_model="numpy", fastmath=_FAST_MATH)
_ADAPTER_PATHS = Path(__file__), Path(__file__).with_name("struct_pointer.py")
_CALLBACKS: list[Any] = []  # an address is valid only while its function is referenced


@overload
def jit[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def jit[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile with numba, without the GIL and cached on disk. Options go to `numba.njit`."""
    if function is None:
        return partial(jit, **options)
    dispatcher = numba.njit(cache=True, **_FLAGS | options)(function)
    _set_source_stamp(dispatcher, function.__module__)
    # A call from Python compiles through this method. LLVM ignores Ctrl-C for seconds at a time.
    compile_for_arguments = dispatcher._compile_for_args
    dispatcher._compile_for_args = lambda *arguments: run_interruptibly(
        partial(compile_for_arguments, *arguments)
    )
    return dispatcher


def jit_internal[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only compiled code calls, and that allocates nothing.

    Reference counting is disabled, since it would cost more than a small regression.
    """
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher = numba.njit(_nrt=False, **_FLAGS | wrappers)(function)
    get_template = dispatcher.get_call_template
    # Otherwise numba compiles a specialisation for each literal argument.
    dispatcher.get_call_template = lambda types, keywords: get_template(
        tuple(map(numba.types.unliteral, types)), keywords
    )
    return cast(F, dispatcher)


@cache
def compile_to_address(function: object, argument_types: tuple[Any, ...]) -> int:
    """Compile a `jit_internal` function that returns a float; return its address for `call_at`.

    Code that receives an address stays cached on disk, whichever function it refers to.
    """
    options = {**_FLAGS, "_nrt": False}
    source = cast(Any, function).py_func
    callback = CFunc(source, (argument_types, numba.float64), {}, options)
    callback.enable_caching()
    _set_source_stamp(callback, source.__module__)
    run_interruptibly(callback.compile)
    _CALLBACKS.append(callback)
    return cast(int, callback.address)


def _lower_call(_typing: Any, address: Any, arguments: Any) -> Any:
    def generate_code(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        function_type = ir.FunctionType(
            ir.DoubleType(), [context.get_value_type(a) for a in arguments]
        )
        operands = [builder.extract_value(values[1], index) for index in range(len(arguments))]
        return builder.call(builder.inttoptr(values[0], function_type.as_pointer()), operands)

    return numba.float64(address, arguments), generate_code


call_at: Callable[[int, tuple[Any, ...]], float] = intrinsic(_lower_call)
"""In compiled code, call the function at an address with a tuple of arguments."""


def _set_source_stamp(compiled: Any, module_name: str) -> None:
    # numba tracks only a function's own file, and would run stale copies of imported callees.
    compiled._cache._cache_file._source_stamp = _hash_source(module_name)


@cache
def _hash_source(module_name: str) -> bytes:
    """Hash a module, the two numba adapters, and all that its compiled code can import.

    numba inlines the values of constants, the fields of named tuples and compiled functions.
    """
    module = sys.modules[module_name]
    paths = Path(cast(str, module.__file__)), *_ADAPTER_PATHS
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    origins = set()
    for value in vars(module).values():
        if isinstance(value, int | float | np.number | np.ndarray):
            digest.update(pickle.dumps(value))
        elif isinstance(value, ModuleType):
            origins.add(value.__name__)
        elif isinstance(value, Dispatcher) or (
            isinstance(value, type) and issubclass(value, tuple)
        ):
            origins.add(value.__module__)
    for origin in sorted(origins - {module_name}):
        if origin.startswith("bnppl."):
            digest.update(_hash_source(origin))
    return digest.digest()
