"""Stubs, which show editors and type checkers the modules that are packed.

Every file in a wheel costs some 300 bytes, so a stub takes in what it would import from other packed modules.
"""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator

from shrink_wheel.interface import ROOT, Function, Interface, bound_by, is_private, visible


def stubs(interface: Interface, packed: set[str]) -> dict[str, bytes]:
    """By path, one for each package that draws on packed modules, and for each of these that another file needs."""
    wanted: dict[str, set[str]] = defaultdict(set)
    hosts = (interface.namespaces | {file for file in interface.trees if file.endswith("/__init__.py")}) - {ROOT}
    for file in interface.trees.keys() - packed:
        imports = [each for name in interface.names[file] for each in _packed_imports(interface, packed, file, name)]
        if imports and file in hosts and not interface.needs_code(file):
            wanted[file] = set(interface.exports(file)) & interface.names[file]
        else:
            for source, names in imports:
                wanted[source] |= names
    homes = {}  # the stub that defines a packed module's classes: its package's, where that will do
    for file in sorted(packed):
        package = f"{file.rpartition('/')[0]}/__init__.py"
        homes[file] = package if package in wanted and file not in wanted else file
    made = {file: _Stub(interface, homes, file, names) for file, names in wanted.items()}
    for file, home in homes.items():
        for name in sorted(each.name for each in interface.statements[file] if isinstance(each, ast.ClassDef)):
            made.setdefault(home, _Stub(interface, homes, home, set())).add(file, name)
    return {f"{file}i": made[file].text().encode() for file in sorted(made)}


def _packed_imports(interface: Interface, packed: set[str], file: str, name: str) -> list[tuple[str, set[str]]]:
    """The packed modules that `name` comes from or is, and the names that it needs of each."""
    found = []
    for node, original in interface.bound[file].get(name, ()):
        if isinstance(node, ast.ImportFrom):
            if (source := interface.file_of(node.module)) in packed:
                found.append((source, {original}))
            elif (module := interface.file_of(f"{node.module}.{original}")) in packed:
                found.append((module, interface.names[module]))
    return found


class _Stub:
    def __init__(self, interface: Interface, homes: dict[str, str], file: str, names: set[str]) -> None:
        self.interface, self.homes, self.file, self.names = interface, homes, file, sorted(names)
        self.definitions: dict[str, str] = {}
        for name in self.names:
            self.add(file, name)

    def text(self) -> str:
        is_public = self.file in self.interface.namespaces
        head = [repr(ast.get_docstring(self.interface.trees[self.file]))] if is_public else []
        return "\n".join([*head, f"__all__ = {self.names}", *sorted(self.definitions.values()), ""])

    def add(self, file: str, name: str) -> None:
        """Define `name` as `file` does, and all that its definition mentions."""
        nodes = []
        for node, original in self.interface.bound[file].get(name, ()):
            source = self.interface.file_of(node.module) if isinstance(node, ast.ImportFrom) else None
            if source in self.homes and original == name:
                return self.add(source, name)
            if isinstance(node, ast.ClassDef) and (home := self.homes.get(file, file)) != self.file:
                module = home.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
                node = ast.ImportFrom(module, [ast.alias(name)], 0)  # a copy would be another type
            nodes.append(node)
        text = "\n".join(map(ast.unparse, _declarations(nodes, name)))
        text = text.replace("__hash__ = None", "__hash__ = None  # type: ignore[assignment]")
        if not nodes or self.definitions.get(name) == text:
            return
        if self.definitions.setdefault(name, text) != text:
            raise ValueError(f"{name} means two things in the stub of {self.file}. Rename that of {file}.")
        for node in nodes:
            for each in visible(node):
                if isinstance(each, ast.Name):
                    self.add(file, each.id)


def _declarations(nodes: list[ast.stmt], name: str) -> Iterator[ast.stmt]:
    """Signatures, and the first paragraph of each docstring. Of an import, that of `name` alone."""
    overloaded = {node.name for node in nodes if _is_overload(node)}
    for node in map(copy.copy, nodes):
        if is_private(node):  # its name stays, since it may implement an abstract method
            node = ast.parse(f"def {node.name}(self, *args, **kwargs): ...").body[0]
        elif isinstance(node, Function):
            if node.name in overloaded and not _is_overload(node):
                continue
            summary = (ast.get_docstring(node) or "").partition("\n\n")[0]
            node.body = [ast.Expr(ast.Constant(summary or ...))]
        elif isinstance(node, ast.ClassDef):
            node.body = list(_declarations(node.body, name))
        elif isinstance(node, ast.Expr) and isinstance(text := getattr(node.value, "value", None), str):
            node.value = ast.Constant(text.partition("\n\n")[0])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            node.names = [each for each in node.names if bound_by(each) == name] or [ast.alias(name)]
        yield node


def _is_overload(node: ast.stmt) -> bool:
    return isinstance(node, Function) and "overload" in map(ast.unparse, node.decorator_list)
