"""Reads a pickle as plain data. Imports and calls are only recorded and never carried out, so no code can run."""

import io
import pickletools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

MAX_OPCODES = 2_000_000  # yolov5x6 has 95,000


# Neither class has a `repr` or an `==` of its contents, which a file may nest without end.
@dataclass(repr=False, eq=False, slots=True)
class Reference:
    """A class or function that the pickle names."""

    path: str


@dataclass(repr=False, eq=False, slots=True)
class Record:
    """Stands in for the object that the pickle would build by calling `path`."""

    path: str
    arguments: tuple[Any, ...]
    state: Any = None


_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "FLOAT", "BINFLOAT", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE"}
    | {"BINUNICODE8", "STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
    | {"BYTEARRAY8", "LONG", "LONG1", "LONG4"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_SIZES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def read_pickle(
    stream: io.BytesIO, call: Callable[[str, tuple[Any, ...]], Any], persistent: Callable[[Any], Any]
) -> Any:
    """The next pickle in `stream`, with `call(path, arguments)` standing in for each call. Sets become lists.

    `pickle.Unpickler` is unfit even with `find_class` replaced: ten bytes can make it allocate gigabytes, and a
    nested tuple used as a key can hang or crash it. A malformed one raises `ValueError`, `LookupError` or `TypeError`.
    """
    stack: list[Any] = []
    outer: list[list[Any]] = []  # the stacks set aside by each open MARK
    memo: dict[Any, Any] = {}
    argument: Any
    for count, (opcode, argument, _) in enumerate(pickletools.genops(stream)):
        name = opcode.name
        if count > MAX_OPCODES:
            raise ValueError(f"its pickle has more than {MAX_OPCODES:,} operations")
        if name in ("LONG_BINGET", "BINGET", "GET"):
            stack.append(memo[argument])
        elif name in ("LONG_BINPUT", "BINPUT", "PUT"):
            memo[_key(argument)] = stack[-1]
        elif name in _LITERALS:
            stack.append(argument)
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in ("REDUCE", "NEWOBJ", "NEWOBJ_EX"):
            if name == "NEWOBJ_EX":
                stack.pop()
            arguments, callee = stack.pop(), stack.pop()
            if type(arguments) is not tuple:
                raise ValueError("a call's arguments are not a tuple")
            stack.append(call(callee.path if isinstance(callee, Reference) else "", arguments))
        elif name in _TUPLE_SIZES:
            stack.append(tuple([stack.pop() for _ in range(_TUPLE_SIZES[name])][::-1]))
        elif name == "MARK":
            outer.append(stack)
            stack = []
        elif name in ("TUPLE", "LIST", "FROZENSET"):
            items, stack = stack, outer.pop()
            stack.append(tuple(items) if name == "TUPLE" else items)
        elif name in ("EMPTY_LIST", "EMPTY_SET"):
            stack.append([])
        elif name == "EMPTY_DICT":
            stack.append({})
        elif name in ("SETITEMS", "DICT"):
            items, stack = stack, outer.pop()
            if name == "DICT":
                stack.append({})
            _set_items(stack[-1], items)
        elif name == "SETITEM":
            value, key = stack.pop(), stack.pop()
            _set_items(stack[-1], [key, value])
        elif name in ("APPENDS", "ADDITEMS"):
            items, stack = stack, outer.pop()
            _extend(stack[-1], items)
        elif name == "APPEND":
            value = stack.pop()
            _extend(stack[-1], [value])
        elif name == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Record):  # an OrderedDict's attributes, such as `_metadata`, are of no use
                stack[-1].state = state
        elif name == "BINPERSID":
            stack.append(persistent(stack.pop()))
        elif name == "MEMOIZE":
            memo[len(memo)] = stack[-1]
        elif name == "GLOBAL":
            stack.append(Reference(argument.replace(" ", ".")))
        elif name == "STACK_GLOBAL":
            member, module = stack.pop(), stack.pop()
            stack.append(Reference(".".join([module[:200], member[:200]])))
        elif name == "POP_MARK" or (name == "POP" and not stack):
            stack = outer.pop()
        elif name == "POP":
            stack.pop()
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"its pickle has a {name} operation, which torch.save never writes")
    return stack.pop()


def _key(value: Any) -> Any:
    """Replace a dictionary key that would be slow to hash or compare. No part of a real network has such a key."""
    cheap = len(value) <= 500 if isinstance(value, str) else isinstance(value, int) and value.bit_length() < 61
    return value if cheap else Record("key", (value,))


def _set_items(target: Any, items: list[Any]) -> None:
    if isinstance(target, dict):
        target.update(zip(map(_key, items[::2]), items[1::2], strict=True))


def _extend(target: Any, items: list[Any]) -> None:
    if isinstance(target, list):
        target.extend(items)
