"""Everything that can sway a torch module's answers, in a form that is equal in any process.

Pickles and source files will not do: the first vary with the process, and a notebook has none of
the second. So this follows the module's attributes, its classes' bytecode, and the globals and
closures that the code reads.
"""

import dis
import hashlib
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Route = tuple[str, ...]  # from the module to one value

_FRAMEWORKS = {"torch", "numpy", *sys.stdlib_module_names} - {"__main__"}
_HOOKS = ("_forward_pre_hooks", "_forward_hooks")
_BOOKKEEPING = {*vars(nn.Module()), "_compiled_call_impl"}


def facts_of(module: nn.Module) -> dict[Route, str]:
    """Its mode, its device and its gradients play no part."""
    return _Walk(module).facts


def changed_routes(before: Mapping[Route, str], after: Mapping[Route, str]) -> frozenset[Route]:
    return frozenset(route for route, _ in before.items() ^ after.items())


def is_shared(route: Route) -> bool:
    """Whether it leads out of the module's own attributes, to what every copy reads."""
    return any(step == "class" or step.startswith(("global ", "closure ")) for step in route)


def fingerprint(module: nn.Module, ignored: frozenset[Route]) -> bytes:
    """Whatever lies along an `ignored` route is left out."""
    kept = [
        (route, fact)
        for route, fact in facts_of(module).items()
        if not any(route[:length] in ignored for length in range(1, len(route) + 1))
    ]
    return hashlib.sha256(repr(kept).encode()).digest()


class _Walk:
    def __init__(self, module: nn.Module) -> None:
        self.facts: dict[Route, str] = {}
        self._seen: dict[int, object] = {}  # holds them, so that no id is used twice
        self._above: set[int] = set()
        self._authors = {_package(type(part)) for part in module.modules()} - _FRAMEWORKS
        self._visit(module, ())

    def _visit(self, value: Any, route: Route) -> None:
        if (plain := _as_text(value)) is not None:
            self.facts[route] = plain
        elif id(value) not in self._above:
            self._above.add(id(value))
            if isinstance(value, type | FunctionType | ModuleType):
                self.facts[route] = value.__name__
                parts = self._parts_of_code(value)
            else:
                self.facts[route] = _outline(value)
                parts = _parts_of_data(value)
            for name, part in parts:
                self._visit(part, (*route, name))
            self._above.remove(id(value))

    def _parts_of_code(self, code: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(code, FunctionType):  # a library's decorator may hold the user's function
            for name, cell in zip(code.__code__.co_freevars, code.__closure__ or (), strict=True):
                if cell != type(cell)():  # it is not empty
                    yield f"closure {name}", cell.cell_contents
        if not self._is_users(code):
            if _package(code) not in _FRAMEWORKS:
                yield "version", getattr(sys.modules.get(_package(code)), "__version__", None)
        elif id(code) not in self._seen:
            self._seen[id(code)] = code
            if isinstance(code, type):
                yield "bases", code.__bases__
                yield from _members(code)
            elif isinstance(code, FunctionType):
                yield "code", code.__code__
                yield "defaults", (code.__defaults__, code.__kwdefaults__)
                yield from self._globals_of(code)

    def _globals_of(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        steps = list(_instructions(function.__code__))
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        attributes = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        found = [(name, function.__globals__.get(name)) for name in sorted(read)]
        for name, value in found:  # which grows, as `settings.SCALE` is followed
            yield f"global {name}", value
            if isinstance(value, ModuleType) and self._is_users(value) and name.count(".") < 4:
                found += [(f"{name}.{a}", vars(value)[a]) for a in attributes if a in vars(value)]

    def _is_users(self, code: Any) -> bool:
        """An installed library is known by its version, unless the module's classes are in it."""
        if (package := _package(code)) in _FRAMEWORKS:
            return False
        folders = Path(getattr(sys.modules.get(package), "__file__", None) or "").parts
        return package in self._authors or not {"site-packages", "dist-packages"} & set(folders)


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        return repr(value)
    if isinstance(value, Tensor):
        value = value.detach().cpu().to_dense()
        # Narrow floats are widened before they run, and numpy lacks one of them.
        value = (value.double() if value.is_floating_point() else value).numpy()
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    return None


def _outline(value: Any) -> str:
    """If running changes this, all that the value holds is taken for a log, and ignored."""
    if isinstance(value, torch.jit.ScriptModule):
        return "script"  # a copy has another class
    kind = type(value).__qualname__
    if isinstance(value, dict):  # one that held something before may hold settings beside its log
        return f"{kind} {bool(value)}"
    return f"{kind} {len(value)}" if isinstance(value, list | tuple | set | frozenset) else kind


def _parts_of_data(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.jit.ScriptModule):
        code, constants = getattr(value, "code_with_constants", ("", None))
        yield "code", re.sub(r"___torch_mangle_\d+\.", "", code)  # which counts compilations
        yield "constants", constants and constants.const_mapping
        yield from value.named_children()
        yield from value.named_parameters(recurse=False)
        for name in sorted(set(re.findall(r"self\.(\w+)", code)) - {"training"}):
            yield f"self.{name}", getattr(value, name, None)
    elif isinstance(value, nn.Module):
        yield "class", type(value)
        yield "order", " ".join(value._modules)
        yield "hooks", [list(getattr(value, name).values()) for name in _HOOKS]
        own = {name: part for name, part in vars(value).items() if name not in _BOOKKEEPING}
        yield from sorted((own | value._parameters | value._buffers | value._modules).items())
    elif isinstance(value, CodeType):
        yield "steps", (value.co_code, value.co_names, value.co_varnames, value.co_consts)
    elif isinstance(value, dict):
        for number, (key, part) in enumerate(value.items()):
            yield f"key {number}", key
            yield f"value {number}", part
    elif isinstance(value, list | tuple):
        yield from ((str(number), part) for number, part in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield "members", sorted(value, key=repr)
    elif isinstance(value, property | cached_property | staticmethod | classmethod):
        yield from ((name, getattr(value, name, None)) for name in ("fget", "func", "__func__"))
    else:
        yield "wrapped", getattr(value, "__wrapped__", None)
        yield "state", _state(value)


def _state(value: Any) -> Any:
    """What pickling would keep. Locks, open files and the like have nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            state = value.__reduce_ex__(4)
    except Exception:  # each kind of object refuses in its own way
        return None
    if isinstance(state, str):
        return state
    return [list(part) if isinstance(part, Iterator) else part for part in state]


def _members(kind: type) -> Iterator[tuple[str, Any]]:
    for name, member in sorted(vars(kind).items()):
        # Python notes things on a class as it is copied, and cloudpickle drops some.
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_")):
            yield name, member


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _package(code: Any) -> str:
    if isinstance(code, FunctionType):  # `wraps` gives a decorator another's `__module__`
        name = code.__globals__.get("__name__")
    else:
        name = code.__name__ if isinstance(code, ModuleType) else code.__module__
    return (name or "").partition(".")[0]
