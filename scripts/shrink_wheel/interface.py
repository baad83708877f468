"""Which statements a type checker or `help` can reach from the public names, and stubs that hold only those."""

import ast
import copy
from collections import defaultdict
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef
ROOT = "tensorweft/__init__.py"


class Interface:
    def __init__(self, trees: dict[str, ast.Module]) -> None:
        self.trees = trees
        self.statements: dict[str, set[ast.stmt]] = defaultdict(set)
        """By file, the top-level statements that are reached."""
        self.namespaces: set[str] = set()
        self._names: dict[str, set[str]] = defaultdict(set)
        self._bound = {file: self._bindings(file) for file in trees}
        self._add_namespace(ROOT)

    def has_classes(self, file: str) -> bool:
        """If so a stub will not do, since the types of attributes are inferred from the code."""
        return any(isinstance(each, ast.ClassDef) for each in self.statements[file])

    def imported_at_once(self) -> set[str]:
        """The files that ``import tensorweft`` runs."""
        found, waiting = set(), [ROOT]
        while waiting:
            if (file := waiting.pop()) not in found:
                found.add(file)
                for node in self.trees[file].body:
                    if isinstance(node, ast.ImportFrom):
                        modules = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
                        waiting += filter(None, map(self._file, modules))
        return found

    def stub(self, file: str) -> str:
        """Signatures, with the first paragraph of each docstring."""
        body = []
        for node in _top_level(self.trees[file].body):
            if node in self.statements[file] or _is_all(node):
                body.append(node := copy.copy(node))
                if isinstance(node, Function):
                    summary = (ast.get_docstring(node) or "").partition("\n\n")[0]
                    node.body = [ast.Expr(ast.Constant(summary or ...))]
                elif isinstance(node, ast.Import | ast.ImportFrom) and node.names[0].name != "*":
                    used = [each for each in node.names if _bound_by(each) in self._names[file]]
                    node.names = [
                        ast.alias(each.name, each.asname or ("." not in each.name and each.name)) for each in used
                    ]
        overloaded = {each.name for each in body if _is_overload(each)}
        body = [each for each in body if getattr(each, "name", "") not in overloaded or _is_overload(each)]
        return ast.unparse(ast.Module(body, [])) + "\n"

    def _file(self, module: str | None) -> str | None:
        path = (module or "").replace(".", "/")
        return next((each for each in (f"{path}.py", f"{path}/__init__.py") if each in self.trees), None)

    def _exports(self, file: str) -> Iterator[str]:
        """Its `__all__`, or with none, what it imports with a star or as itself."""
        nodes = list(_top_level(self.trees[file].body))
        if listing := next(filter(_is_all, nodes), None):
            yield from ast.literal_eval(listing.value)
            return
        for node in nodes:
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                yield from (
                    self._exports(self._file(node.module))
                    if alias.name == "*"
                    else [alias.name] * (alias.asname == alias.name)
                )

    def _bindings(self, file: str) -> dict[str, list[tuple[ast.stmt, str]]]:
        """The statements that bind each name, and for an import the name at its source."""
        found = defaultdict(list)
        for node in _top_level(self.trees[file].body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    for name in self._exports(self._file(node.module)) if alias.name == "*" else [_bound_by(alias)]:
                        found[name].append((node, name if alias.name == "*" else alias.name))
            elif isinstance(node, Function | ast.ClassDef):
                found[node.name].append((node, ""))
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for each in ast.walk(node):
                    if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                        found[each.id].append((node, ""))
        return found

    def _add_namespace(self, file: str) -> None:
        self.namespaces.add(file)
        for name in set(self._exports(file)) - {"ops"}:
            if (module := self._reach(file, name)) and module not in self.namespaces:
                self._add_namespace(module)

    def _reach(self, file: str, name: str) -> str | None:
        """Add what defines a name, and what that mentions. If the name is a module of ours, give its file."""
        is_new, module = name not in self._names[file], None
        self._names[file].add(name)
        for node, original in self._bound[file].get(name, ()):
            self.statements[file].add(node)
            if isinstance(node, ast.ImportFrom):
                module = self._file(f"{node.module}.{original}")
                source = self._file(node.module)
                if is_new and source and (not module or (source != file and original in self._bound[source])):
                    module = self._reach(source, original)
            elif is_new:
                for each in _visible(node):
                    if isinstance(each, ast.Name):
                        self._reach(file, each.id)
                    elif isinstance(each, ast.Attribute) and (owner := self._module_in(file, each.value)):
                        self._reach(owner, each.attr)
        return module

    def _module_in(self, file: str, node: ast.expr) -> str | None:
        return self._reach(file, node.id) if isinstance(node, ast.Name) else None


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield from _top_level(node.body) if isinstance(node, ast.If) else [node]


def _visible(node: ast.AST) -> Iterator[ast.AST]:
    """All within, less private methods and functions' bodies. Of `__init__`, what sets public attributes stays."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.ClassDef):
        children = [each for each in children if not is_private(each)]
    elif isinstance(node, Function):
        inner = [each for statement in node.body for each in ast.walk(statement)] if node.name == "__init__" else []
        children = [each for each in children if each not in node.body]
        children += [each.annotation for each in inner if isinstance(each, ast.AnnAssign) and _sets_public(each.target)]
        for each in inner:
            if isinstance(each, ast.withitem) or (isinstance(each, ast.Assign) and _sets_public(each.targets[0])):
                children.append(each)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and len(node.value) < 80:
        try:  # it may be an annotation in quotes
            children = [ast.parse(node.value, mode="eval")]
        except (SyntaxError, ValueError):
            return
    for child in children:
        yield from _visible(child)


def is_private(node: ast.AST) -> bool:
    return isinstance(node, Function) and node.name.startswith("_") and not node.name.endswith("__")


def _sets_public(target: ast.expr) -> bool:
    return any(isinstance(each, ast.Attribute) and each.attr[0] != "_" for each in ast.walk(target))


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_all(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"


def _is_overload(node: ast.stmt) -> bool:
    return isinstance(node, Function) and "overload" in map(ast.unparse, node.decorator_list)
