"""Which statements a type checker or `help` can reach from the public names."""

import ast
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
        self.names: dict[str, set[str]] = defaultdict(set)
        self.bound = {file: self._bindings(file) for file in trees}
        self._add_namespace(ROOT)

    def needs_code(self, file: str) -> bool:
        """Whether a stub will not do, since the type of a public attribute must be inferred from a method."""
        for node in (each for each in self.statements[file] if isinstance(each, ast.ClassDef)):
            declared = {ast.unparse(each.target) for each in node.body if isinstance(each, ast.AnnAssign)}
            declared |= {each.name for each in node.body if isinstance(each, Function)}  # properties
            for each in ast.walk(node):
                is_set = isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store)
                if is_set and ast.unparse(each.value) == "self" and each.attr[0] != "_" and each.attr not in declared:
                    return True
        return False

    def imported_at_once(self) -> set[str]:
        """The files that ``import tensorweft`` runs."""
        found, waiting = set(), [ROOT]
        while waiting:
            if (file := waiting.pop()) not in found:
                found.add(file)
                for node in self.trees[file].body:
                    if isinstance(node, ast.ImportFrom):
                        modules = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
                        waiting += filter(None, map(self.file_of, modules))
        return found

    def file_of(self, module: str | None) -> str | None:
        path = (module or "").replace(".", "/")
        return next((each for each in (f"{path}.py", f"{path}/__init__.py") if each in self.trees), None)

    def exports(self, file: str) -> Iterator[str]:
        """Its `__all__`, or with none, what it imports with a star or as itself."""
        nodes = list(_top_level(self.trees[file].body))
        if listing := next(filter(_is_all, nodes), None):
            yield from ast.literal_eval(listing.value)
            return
        for node in nodes:
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                yield from (
                    self.exports(self.file_of(node.module))
                    if alias.name == "*"
                    else [alias.name] * (alias.asname == alias.name)
                )

    def _bindings(self, file: str) -> dict[str, list[tuple[ast.stmt, str]]]:
        """The statements that bind each name, and for an import the name at its source."""
        found = defaultdict(list)
        for node in _top_level(self.trees[file].body):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    for name in self.exports(self.file_of(node.module)) if alias.name == "*" else [bound_by(alias)]:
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
        for name in set(self.exports(file)) - {"ops"}:
            if (module := self._reach(file, name)) and module not in self.namespaces:
                self._add_namespace(module)

    def _reach(self, file: str, name: str) -> str | None:
        """Add what defines a name, and what that mentions. If the name is a module of ours, give its file."""
        is_new, module = name not in self.names[file], None
        self.names[file].add(name)
        for node, original in self.bound[file].get(name, ()):
            self.statements[file].add(node)
            if isinstance(node, ast.ImportFrom):
                module = self.file_of(f"{node.module}.{original}")
                source = self.file_of(node.module)
                if is_new and source and (not module or (source != file and original in self.bound[source])):
                    module = self._reach(source, original)
            elif is_new:
                for each in visible(node):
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


def visible(node: ast.AST) -> Iterator[ast.AST]:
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
        yield from visible(child)


def is_private(node: ast.AST) -> bool:
    return isinstance(node, Function) and node.name.startswith("_") and not node.name.endswith("__")


def _sets_public(target: ast.expr) -> bool:
    return any(isinstance(each, ast.Attribute) and each.attr[0] != "_" for each in ast.walk(target))


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_all(node: ast.stmt) -> bool:
    return isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
