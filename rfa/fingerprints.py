"""Structural hashes of values and functions, which identify experiments across processes.

A user's function is hashed by its normalized bytecode and, recursively, by the values that it
references: defaults, closure cells, globals and module attributes. File names, line numbers,
comments and docstrings are excluded. A library function is hashed by its name and its closure.
"""

import bisect
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, range, type(...))
# Instructions that differ between Python versions and do not affect the result.
_IGNORED_OPCODES = {
    "RESUME",
    "NOP",
    "NOT_TAKEN",
    "EXTENDED_ARG",
    "PUSH_NULL",
    "TO_BOOL",
    "GET_ITER",
}
_STACK_DEPTH_OPCODES = {"LIST_APPEND", "SET_ADD", "MAP_ADD"}
_FUSED_OPCODE = re.compile(r"([A-Z]+_FAST)_([A-Z]+_FAST)")  # emitted only within one source line
_CONSTANT_OPCODES = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_GLOBAL_OPCODES = {"LOAD_GLOBAL", "LOAD_NAME"}
_CLASS_METADATA = {
    *("__module__", "__qualname__", "__doc__", "__firstlineno__", "__dict__", "__weakref__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__static_attributes__"),
    *("__dataclass_fields__", "__dataclass_params__", "__slotnames__", "__repr__", "_abc_impl"),
    *("__classdictcell__", "__orig_bases__", "__parameters__", "__abstractmethods__"),
}


def compute_fingerprint(value: Any) -> str:
    """Return 16 hexadecimal digits that depend on the content of `value` only."""
    return _Hasher().hash_value(value)


class _Hasher:
    def __init__(self) -> None:
        self.ancestor_ids: list[int] = []

    def hash_value(self, value: Any) -> str:
        if id(value) in self.ancestor_ids:
            return f"cycle {self.ancestor_ids[::-1].index(id(value))}"
        self.ancestor_ids.append(id(value))
        label, *children = self._decompose(value)
        parts = [label, *map(self.hash_value, children)]
        self.ancestor_ids.pop()
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]

    def _decompose(self, value: Any) -> list[Any]:
        """Return a label of the value's own content, followed by the values that it contains."""
        if type(value) in _SCALAR_TYPES:
            return [repr(value)]
        if isinstance(value, type):
            return _decompose_class(value)
        if isinstance(value, types.ModuleType):
            public = {name for name in vars(value) if not name.startswith("__")}
            return ["module", _select_attributes(value, public)]
        if isinstance(value, types.FunctionType):
            return _decompose_function(value)
        if isinstance(value, types.CodeType):
            return ["code", _get_signature(value), _list_instructions(value)]
        if isinstance(value, types.MethodType):
            return ["method", value.__func__, value.__self__]
        if isinstance(value, functools.partial):
            return ["partial", value.func, value.args, sorted(value.keywords.items())]
        if isinstance(value, property):
            return ["property", value.fget]
        if isinstance(value, functools.cached_property):
            return ["property", value.func]
        if isinstance(value, Path):
            return ["file", value.read_bytes()] if value.is_file() else ["path", str(value)]
        if isinstance(value, Set):
            return [f"set {sorted(map(self.hash_value, value))}"]
        if type(value) in (list, tuple):
            return ["sequence", *value]
        if isinstance(value, Mapping):
            return ["mapping", *value.items()]
        if _get_package(type(value)) in ("numpy", "jax", "jaxlib") and hasattr(value, "shape"):
            return _decompose_array(value)
        return _decompose_object(value)


def _decompose_array(value: Any) -> list[Any]:
    if str(value.dtype).startswith("key<"):
        value = importlib.import_module("jax.random").key_data(value)
    array = np.asarray(value)
    content = array.tolist() if array.dtype.hasobject else array.tobytes()
    return [f"array {array.dtype} {array.shape}", content]


def _decompose_object(value: Any) -> list[Any]:
    cls = type(value)
    if _is_library(cls):
        if hasattr(value, "__wrapped__"):  # jax.jit, functools.cache, staticmethod
            return ["wrapper", value.__wrapped__]
        if callable(value) and hasattr(value, "__name__"):  # built-in functions and ufuncs
            owner = getattr(value, "__self__", None)
            return [_get_name(value), None if inspect.ismodule(owner) else owner]
    if isinstance(value, tuple):
        return ["named tuple", cls, *value]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(cls)}
        attributes = {  # set outside `__init__`, except a Flax module's instance bookkeeping
            name: attribute
            for name, attribute in getattr(value, "__dict__", {}).items()
            if not (_is_library(cls) or name in ("_id", "_state"))
        }
        return ["dataclass", cls, _drop_caches(cls, attributes | fields)]
    try:
        reduced = value.__reduce_ex__(4)  # the copy protocol, which covers slots and C types
    except TypeError:
        return ["opaque", cls, getattr(value, "__dict__", None)]
    if isinstance(reduced, str):
        return [reduced, cls]
    _, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    state = _drop_caches(cls, state) if isinstance(state, dict) else state
    return ["object", cls, arguments, state, list(items or ()), list(pairs or ())]


def _drop_caches(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        name: attributes[name]
        for name in sorted(attributes)
        if not isinstance(getattr(cls, name, None), functools.cached_property)
    }


def _decompose_class(cls: type) -> list[Any]:
    if _is_library(cls):
        return [_get_name(cls)]
    members = {
        name: member
        for name, member in sorted(vars(cls).items())
        if name not in _CLASS_METADATA and not _is_generated(name, member)
    }
    return ["class", cls.__bases__, members]


def _is_generated(name: str, member: Any) -> bool:
    """Whether the interpreter or a library, such as dataclasses, added this member to a class."""
    if inspect.isdatadescriptor(member) and not isinstance(member, property):
        return True
    function = inspect.unwrap(member) if callable(member) or inspect.isroutine(member) else None
    if not isinstance(function, types.FunctionType):
        return False
    is_template = name.startswith("__") and "__create_fn__" in function.__code__.co_qualname
    return is_template or (name.startswith("_") and _is_library(function))


def _decompose_function(function: types.FunctionType) -> list[Any]:
    code, cells = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # an unassigned cell
            cells[name] = cell.cell_contents
    instructions = list(_walk_instructions(code))
    global_names = [name for opcode, name in instructions if opcode in _GLOBAL_OPCODES]
    scope = function.__globals__
    referenced = {name: scope[name] for name in global_names if name in scope}
    if _is_library(function):
        if _is_importable(function) and _get_package(function) != __package__:
            return [_get_name(function)]
        numbers = []
        if _get_package(function) == __package__:  # researchers tune these, such as LONGEST_LOCK
            literals = [value for opcode, value in instructions if opcode == "LOAD_CONST"]
            numbers = [x for x in (*literals, *referenced.values()) if type(x) in (int, float)]
        return [_get_name(function), sorted(numbers), list(cells.values())]
    for opcode, name in instructions:
        if opcode == "IMPORT_NAME":
            referenced |= _import_modules(name, scope.get("__package__"))
    names = {argument for _, argument in instructions if isinstance(argument, str)}
    values = [_select_attributes(x, names) for x in (*cells.values(), *referenced.values())]
    attributes = {name: x for name, x in vars(function).items() if not name.startswith("__")}
    return ["function", code, function.__defaults__, function.__kwdefaults__, attributes, values]


def _import_modules(name: str, package: str | None) -> dict[str, types.ModuleType]:
    """Return the modules that an import statement inside a function can refer to."""
    modules = {}
    for candidate in (name, name.partition(".")[0], f".{name}" if package else ""):
        with contextlib.suppress(ImportError, ValueError):
            modules[f"import {candidate}"] = importlib.import_module(candidate, package)
    return modules


def _select_attributes(value: Any, names: Set[str]) -> Any:
    """Replace a user's module with its attributes in `names`, and a library's with its name."""
    if not isinstance(value, types.ModuleType):
        return value
    if _is_library(value):
        return value.__name__
    selected = sorted(names & vars(value).keys())
    attributes = {name: _select_attributes(vars(value)[name], names - {name}) for name in selected}
    return attributes or (value if names - vars(value).keys() else None)


def _get_signature(code: types.CodeType) -> tuple[Any, ...]:
    variadic = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], variadic


@functools.lru_cache(1024)
def _list_instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    """Return (opcode, argument) pairs, without the interpreter's version-specific optimizations."""
    rows: list[tuple[int, str, Any]] = []
    for instruction in dis.get_instructions(code):
        opcode, argument = instruction.opname.replace("_BORROW", ""), instruction.argval
        if getattr(argument, "co_name", None) == "__annotate__":  # a nested function's annotations
            argument = None
        if opcode in _CONSTANT_OPCODES:
            opcode = "LOAD_CONST"
        elif opcode in ("BINARY_OP", "COMPARE_OP"):
            argument = instruction.argrepr
        elif opcode in _STACK_DEPTH_OPCODES:
            argument = None
        if fused := _FUSED_OPCODE.fullmatch(opcode):
            rows += [(instruction.offset, *x) for x in zip(fused.groups(), argument, strict=True)]
        elif opcode not in _IGNORED_OPCODES:
            rows.append((instruction.offset, opcode, argument))
    offsets = [offset for offset, _, _ in rows]
    return [  # a jump's target becomes an index into this list
        (opcode, bisect.bisect_left(offsets, x) if dis.opmap[opcode] in dis.hasjrel else x)
        for _, opcode, x in rows
    ]


def _walk_instructions(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    for opcode, argument in _list_instructions(code):
        yield opcode, argument
        if isinstance(argument, types.CodeType):
            yield from _walk_instructions(argument)


def _get_package(value: Any) -> str:
    if isinstance(value, types.FunctionType):  # functools.wraps overwrites `__module__`
        name = value.__globals__.get("__name__")
    else:
        name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return (name or "").partition(".")[0]


def _get_name(value: Any) -> str:
    """Return the name without private module paths, which change between a library's releases."""
    parts = (getattr(value, "__module__", None) or "").split(".")
    public = [part for part in parts if not part.startswith("_")]
    name = getattr(value, "__qualname__", value.__name__)
    if isinstance(value, types.FunctionType) and not _is_importable(value):
        return f"{_get_package(value)}:{value.__code__.co_qualname}"
    return f"{'.'.join(public[: 1 if public[:1] == [__package__] else 2])}:{name}"


def _is_importable(function: types.FunctionType) -> bool:
    """Whether `function` is a library's own definition, not a transformation of a user's."""
    wrapped = inspect.unwrap(function)
    module = sys.modules.get(function.__module__)
    exported = getattr(module, function.__name__, None) is function and _is_library(wrapped)
    return exported or "<locals>" not in function.__code__.co_qualname


def _is_library(value: Any) -> bool:
    return _is_library_package(_get_package(value))


@functools.cache
def _is_library_package(name: str) -> bool:
    """Whether this is rfa, the standard library or a package installed from a package index."""
    if name in ("", "__main__"):
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    locations = [file] if file else getattr(sys.modules.get(name), "__path__", ())
    if name == __package__ or not locations:
        return name == __package__ or name in sys.stdlib_module_names
    path = Path(next(iter(locations)))
    for directory in path.parents:
        if directory.name in ("site-packages", "dist-packages"):
            return not any(directory.glob(f"{name}-*.dist-info/direct_url.json"))
    return name in sys.stdlib_module_names and path.is_relative_to(sysconfig.get_path("stdlib"))
