"""A restricted unpickler, with which a file can neither run code nor take memory out of proportion to its size.

A global is never imported. It is looked up in a fixed table, whose functions are ours and check their arguments.
"""

import collections
import os
import pickle
import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import IO, Any, ClassVar, TypeVar

from tensorweft.engine.dtypes import DType

T = TypeVar("T")

DEEPEST = 100
DICTS = dict, collections.OrderedDict, collections.Counter
CONTAINERS = *DICTS, list, tuple, set, frozenset
SCALARS = type(None), bool, int, float, complex, str, bytes, DType
DAMAGE_ERRORS = pickle.UnpicklingError, struct.error, LookupError, ValueError, TypeError, OverflowError
"""What unpickling a damaged file raises."""

_WORK_PER_BYTE = 16  # elements copied or hashed. Through the memo, a few bytes could repeat such work without limit.
_UNCHANGED = """
    PROTO FRAME STOP MARK POP POP_MARK DUP GLOBAL STACK_GLOBAL BINPERSID
    GET BINGET LONG_BINGET PUT BINPUT LONG_BINPUT MEMOIZE
    NONE NEWTRUE NEWFALSE INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT
    BINSTRING SHORT_BINSTRING UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8 BINBYTES SHORT_BINBYTES BINBYTES8
    EMPTY_TUPLE TUPLE TUPLE1 TUPLE2 TUPLE3 EMPTY_LIST LIST EMPTY_DICT EMPTY_SET
"""
"""The opcodes that need no check. Those that make instances or use the extension registry are left out."""


class RefusedError(Exception):
    """A pickle holds something that is not allowed. The arguments are what that is, and the remedy."""


@dataclass(frozen=True, slots=True)
class Global:
    """A function or class that a pickle names.

    `function` is ours that is called instead, if it may be called at all.
    """

    name: str
    function: Callable[..., Any] | None = None


class Buildable(ABC):
    """An object that gets its state from the BUILD opcode. BUILD can change no object of another class."""

    @abstractmethod
    def finish(self, state: Any) -> None: ...


def expect(obj: Any, kind: type[T] | tuple[type[T], ...], what: str) -> T:
    """Return `obj` if its type is exactly `kind`. The error names only the type, since a repr might never end."""
    if type(obj) not in (kind if isinstance(kind, tuple) else (kind,)):
        raise ValueError(f"{what} is of type {type(obj).__name__}")
    found: T = obj
    return found


def raw_bytes(data: Any) -> Any:
    """The bytes of binary data. Python 2 pickled them as strings, which are decoded reversibly."""
    if isinstance(data, str):
        return data.encode("utf-8", "surrogateescape")
    return expect(data, (bytes, bytearray), "binary data")


def not_allowed(name: str) -> RefusedError:
    shown = name if name.isprintable() and len(name) < 200 else repr(name[:200])
    problem = f"{shown}, but only tensors, numbers and plain containers are loaded, since others could run code"
    remedy = "If you trust the file, open it with PyTorch and save only those: of a whole model, its state_dict()."
    return RefusedError(problem, remedy)


class _BoundedFile:
    """A file that checks the size of each read first, since a read allocates whatever size is asked for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, start, self.done = file, file.tell(), 0
        self._size = file.seek(0, os.SEEK_END) - start
        file.seek(start)

    def read(self, count: int) -> bytes:
        self.done += count
        if self.done > self._size:
            raise EOFError
        return self._file.read(count)

    def readline(self) -> bytes:
        if not (line := self._file.readline()).endswith(b"\n"):
            raise EOFError
        self.done += len(line)
        return line


class _Opcodes(dict[int, Callable[[Any], None]]):
    def __missing__(self, code: int) -> Any:
        raise ValueError(f"it has the opcode {bytes([code])!r}")


class Unpickler(pickle._Unpickler):
    """It extends the Python unpickler: the C one has no hook for BUILD, hashes any key, and trusts memo indices."""

    stack: list[Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, file: IO[bytes], table: Mapping[str, Any], persistent: Callable[[Any], Any]) -> None:
        self._source, self._persistent, self._work = _BoundedFile(file), persistent, 0
        self._table, self._by_hash = table, dict[int, set[Any]]()
        super().__init__(self._source, encoding="utf-8", errors="surrogateescape")

    def persistent_load(self, pid: Any) -> Any:
        return self._persistent(pid)

    def find_class(self, module: str, name: str) -> Any:
        name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if name in self._BUILTINS:
            return Global(name)
        if name not in self._table:
            raise not_allowed(name)
        if isinstance(found := self._table[name], RefusedError):
            raise RefusedError(*found.args)
        return found

    def _charge(self, count: int) -> None:
        self._work += count
        if self._work > _WORK_PER_BYTE * self._source.done + 2**16:
            raise ValueError("it repeats its own parts out of all proportion to its size")

    def _charged(self, arguments: Any) -> Any:
        if type(arguments) is tuple:
            self._charge(len(arguments) + sum(len(each) for each in arguments if isinstance(each, Sized)))
        return arguments

    def _key(self, key: Any) -> Any:
        """Validate a dict key or set member, and charge for hash collisions, which a file can cause on purpose."""
        work = self._work
        self._check_key(key, 0)
        (alike := self._by_hash.setdefault(hash(key), set())).add(key)
        self._charge((len(alike) - 1) * (self._work - work))
        return key

    def _check_key(self, key: Any, depth: int) -> None:
        """Charge for hashing a key. Hashing a tuple follows every path through it, with no limit on the depth."""
        self._charge(1 + (sys.getsizeof(key) // 256 if type(key) in SCALARS else 0))
        if type(key) in (tuple, frozenset) and depth < DEEPEST:
            for part in key:
                self._check_key(part, depth + 1)
        elif type(key) not in SCALARS:
            problem = f"a key or a member of a set that is no number, string or tuple of at most {DEEPEST} levels"
            raise RefusedError(problem, "Save it with names for keys, as state_dict() has.")

    def _members(self, items: Any) -> list[Any]:
        return list(map(self._key, expect(items, (list, tuple), "the content of a set")))

    def _pairs(self, items: Any) -> dict[Any, Any]:
        if type(items) is dict:
            return {self._key(key): value for key, value in items.items()}
        pairs = [expect(each, (list, tuple), "an item") for each in expect(items, (list, tuple), "a dict's content")]
        return {self._key(key): value for key, value in pairs}

    _BUILTINS: ClassVar[dict[str, Callable[..., Any]]] = {
        "builtins.set": lambda self, items=(): set(self._members(items)),
        "builtins.frozenset": lambda self, items=(): frozenset(self._members(items)),
        "builtins.complex": lambda _, *parts: complex(*(expect(each, float, "a part of a number") for each in parts)),
        "builtins.bytes": lambda _: b"",
        "builtins.bytearray": lambda _, *content: bytearray(_encoded(*content)),
        "_codecs.encode": lambda _, text, encoding: _encoded(text, encoding),
        "collections.OrderedDict": lambda self, items=(): collections.OrderedDict(self._pairs(items)),
        "collections.Counter": lambda self, items=(): collections.Counter(self._pairs(items)),
    }

    def _reduce(self) -> None:
        arguments = self._charged(expect(self.stack.pop(), tuple, "a list of arguments"))
        called = expect(self.stack.pop(), Global, "what is called")
        if called.name in self._BUILTINS:
            self.stack.append(self._BUILTINS[called.name](self, *arguments))
        elif called.function:
            self.stack.append(called.function(*arguments))
        else:
            raise not_allowed(called.name)

    def _build(self) -> None:
        state = self._charged(self.stack.pop())
        if isinstance(target := self.stack[-1], Buildable):
            target.finish(state)
        else:  # its attributes are dropped. A state dict's `_metadata` holds the versions of PyTorch's layers.
            expect(target, collections.OrderedDict, "what is given a state")

    def _extend(self, items: list[Any]) -> None:
        expect(self.stack[-1], list, "what is appended to").extend(items)

    def _update(self, items: list[Any]) -> None:
        target = expect(self.stack[-1], DICTS, "what is given items")
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[self._key(key)] = value

    def _set_item(self) -> None:
        value, key = self.stack.pop(), self.stack.pop()
        self._update([key, value])

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append({})
        self._update(items)

    def _add_items(self) -> None:
        members = self._members(self.pop_mark())
        expect(self.stack[-1], set, "what is given members").update(members)

    def _frozenset(self) -> None:
        members = self._members(self.pop_mark())
        self.stack.append(frozenset(members))

    def _text_id(self) -> None:
        raise RefusedError("a tensor in pickle's protocol 0, which loses it", "Save it with the default protocol.")

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(*struct.unpack("<Q", self.read(8)))))

    dispatch = _Opcodes(
        {
            **{code: pickle._Unpickler.dispatch[code] for name in _UNCHANGED.split() for code in getattr(pickle, name)},
            pickle.PERSID[0]: _text_id,
            pickle.REDUCE[0]: _reduce,
            pickle.NEWOBJ[0]: _reduce,
            pickle.BUILD[0]: _build,
            pickle.APPEND[0]: lambda self: self._extend([self.stack.pop()]),
            pickle.APPENDS[0]: lambda self: self._extend(self.pop_mark()),
            pickle.SETITEM[0]: _set_item,
            pickle.SETITEMS[0]: lambda self: self._update(self.pop_mark()),
            pickle.DICT[0]: _dict,
            pickle.ADDITEMS[0]: _add_items,
            pickle.FROZENSET[0]: _frozenset,
            pickle.BYTEARRAY8[0]: _bytearray,
        }
    )


def _encoded(content: Any = b"", encoding: Any = None) -> bytes:
    """Before protocol 3, bytes are written as text. No other codec is looked up, which would import it."""
    if encoding is None:
        return expect(content, bytes, "binary data")
    if expect(encoding, str, "an encoding") not in ("latin1", "latin-1"):
        raise ValueError("bytes have another encoding than Latin-1")
    return expect(content, str, "binary data").encode("latin-1")


def leaves_of(tree: Any, most: int) -> list[Any]:
    """The distinct objects in a pytree that are not plain data.

    It refuses a pytree of more than `most` nodes, where a shared subtree counts each time that it occurs.
    """
    leaves: dict[int, Any] = {}
    measured: dict[int, tuple[int, int]] = {}

    def measure(node: Any, depth: int) -> tuple[int, int]:
        """The number of its nodes, and its height."""
        if type(node) not in CONTAINERS:
            if type(node) not in (*SCALARS, bytearray):
                leaves[id(node)] = node
            return 1, 0
        if id(node) not in measured and depth < DEEPEST:
            count, height = 1, 0
            for part in [*node, *node.values()] if isinstance(node, dict) else node:
                nodes, levels = measure(part, depth + 1)
                count, height = count + nodes, max(height, levels)
            measured[id(node)] = count, height + 1
        if id(node) not in measured or depth + measured[id(node)][1] > DEEPEST:
            raise RefusedError(f"a tree that is more than {DEEPEST} deep, or holds itself", "Flatten it.")
        if measured[id(node)][0] > most:
            raise RefusedError(f"a tree whose shared parts repeat to more than {most:,} nodes", "Save each part once.")
        return measured[id(node)]

    measure(tree, 0)
    return list(leaves.values())


def with_leaves(tree: Any, replacements: dict[int, Any]) -> Any:
    """A pytree that `leaves_of` has checked, with the objects of these ids replaced. Shared subtrees stay shared."""
    if id(tree) not in replacements and type(tree) in (*DICTS, list, tuple):
        if isinstance(tree, dict):
            parts: Any = {key: with_leaves(each, replacements) for key, each in tree.items()}
        else:
            parts = [with_leaves(each, replacements) for each in tree]
        replacements[id(tree)] = type(tree)(parts)
    return replacements.get(id(tree), tree)
