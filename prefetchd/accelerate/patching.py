"""Replaces a library's function, so that code which has already imported it gets the new one."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

Function = Callable[..., Any]
Undo = Callable[[], None]


def _c_api(name: str, result: Any, *arguments: Any) -> Function:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_OBJECT, _ADDRESS = ctypes.py_object, ctypes.c_void_p
_type_modified = _c_api("PyType_Modified", None, _OBJECT)
_next_item = _c_api("PyDict_Next", ctypes.c_int, _OBJECT, _ADDRESS, _ADDRESS, _ADDRESS)
_namespace_of = _c_api("PyModule_GetDict", _ADDRESS, _ADDRESS)
_look_up = _c_api("PyDict_GetItem", _ADDRESS, _ADDRESS, _OBJECT)


def replace(owner: Any, attribute: str, wrap: Callable[[Function], Function]) -> Undo | None:
    """Put `wrap(function)` in the place of a module's or a class's function.

    Returns None, and changes nothing, if other code has put a function of its own there.
    """
    found = getattr(owner, attribute)
    if isinstance(found, types.MethodDescriptorType):
        _set_in_c_type(owner, attribute, wrap(found))
        return lambda: _set_in_c_type(owner, attribute, found)
    if isinstance(found, types.BuiltinFunctionType) or type(found).__module__ == "torch._ops":
        return _rebind(owner, attribute, found, wrap(found))
    if not isinstance(found, types.FunctionType):
        return None
    module = owner.__module__ if isinstance(owner, type) else owner.__name__
    if found.__globals__.get("__name__") != module or found.__closure__:
        return None
    return _replace_code(found, wrap)


def _replace_code(function: Any, wrap: Callable[[Function], Function]) -> Undo:
    """Keep the function object, which imports, registries and pickles hold, and change its body."""
    code = function.__code__
    original: Any = types.FunctionType(code, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(original, function)
    del original.__wrapped__
    body, answer = _forward.__code__, wrap(original)
    constants = tuple(answer if value == "answer" else value for value in body.co_consts)
    function.__code__ = body.replace(co_consts=constants, co_name=code.co_name)
    # `inspect` and TorchScript follow these to the library's source.
    function.__wrapped__, function.__prepare_scriptable__ = original, lambda: original

    def undo() -> None:
        function.__code__ = code
        del function.__wrapped__, function.__prepare_scriptable__

    return undo


def _forward(*arguments: Any, **keywords: Any) -> Any:
    answer: Any = "answer"  # `_replace_code` puts a function in this constant's place.
    return answer(*arguments, **keywords)


def _set_in_c_type(kind: type, attribute: str, method: Function) -> None:
    """Set a method of a type that is written in C, which `setattr` refuses to do."""
    (methods,) = gc.get_referents(kind.__dict__)
    methods[attribute] = method
    _type_modified(kind)


def _rebind(owner: Any, attribute: str, found: Function, answer: Function) -> Undo:
    """Replace a function that is written in C, also in the modules that imported it by name."""
    functools.update_wrapper(answer, found, updated=())
    answer.__module__, answer.__qualname__ = owner.__name__, attribute  # So that it pickles.
    holders = [vars(owner), *_namespaces_with(attribute, found)]

    def bind(function: Function) -> None:
        for names in holders:
            names[attribute] = function

    bind(answer)
    return lambda: bind(found)


def _namespaces_with(name: str, value: object) -> Iterator[Any]:
    """Yield the namespace of each module that has this value under this name.

    It goes by addresses. A reference to each module would copy 9 MiB of pages out of the rank's.
    """
    position, module = ctypes.c_ssize_t(), _ADDRESS()
    while _next_item(sys.modules, ctypes.byref(position), None, ctypes.byref(module)):
        with contextlib.suppress(SystemError):  # Any object may stand in `sys.modules`.
            namespace = _namespace_of(module)
            if namespace and _look_up(namespace, name) == id(value):
                yield ctypes.cast(namespace, _OBJECT).value
