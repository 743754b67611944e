"""Passing a named tuple to compiled functions by pointer.

numba passes each array as seven words, so the solver's two records would be some 400 arguments.
That is slow to compile, and each call would cost about as much as a small regression.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_getattr_generic, models, register_model


class StructPointer(types.Type):  # type: ignore[misc]
    """The numba type of a pointer to a named tuple, whose fields are read like the tuple's."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"StructPointer({target.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.target


class _FieldTemplate(AttributeTemplate):  # type: ignore[misc]
    key = StructPointer

    def generic_resolve(self, pointer_type: StructPointer, name: str) -> Any:
        field = pointer_type.target[pointer_type.target.fields.index(name)]
        return StructPointer(field) if isinstance(field, types.BaseNamedTuple) else field


def _read_field(
    context: Any, builder: Any, pointer_type: StructPointer, value: Any, name: str
) -> Any:
    index = pointer_type.target.fields.index(name)
    address = cgutils.gep_inbounds(builder, value, 0, index)
    is_nested = isinstance(pointer_type.target[index], types.BaseNamedTuple)
    return address if is_nested else builder.load(address)


def _build_pointer_intrinsic(_typing: Any, record: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return cgutils.alloca_once_value(builder, values[0])

    return StructPointer(record)(record), generate_code


class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer_type: StructPointer) -> None:
        pointer = manager.lookup(pointer_type.target).get_value_type().as_pointer()
        super().__init__(manager, pointer_type, pointer)


register_model(StructPointer)(_PointerModel)
infer_getattr(_FieldTemplate)
lower_getattr_generic(StructPointer)(_read_field)

get_struct_pointer: Callable[[Any], Any] = intrinsic(_build_pointer_intrinsic)
"""In compiled code, copy a named tuple to the stack. The pointer is valid in the calling frame."""
