"""A build hook that keeps the wheel small, since every visitor of a page downloads it.

It drops the comments, and the docstrings that no user can ask for; every line of Python keeps its number. And it puts
the shaders into one file, because a zip archive compresses each file by itself.
"""

import ast
import base64
import hashlib
import io
import json
import re
import tokenize
import zipfile
from collections.abc import Iterator
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHADERS = "tensorweft/kernels/webgpu/wgsl/"
INTERNAL = re.compile(r"tensorweft/(batching|decompositions|gradients|kernels|testing/_cases|transforms/staging)/")
NAMESPACE = re.compile(r"tensorweft/((browser|graph|io|nn|optim|testing)/)?[a-z_]+\.py|tensorweft/onnx/__init__\.py")


class ShrinkWheel(BuildHookInterface):
    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "standard":
            return
        with zipfile.ZipFile(artifact_path) as wheel:
            model = wheel.infolist()[0]
            files = shrunk({name: wheel.read(name) for name in wheel.namelist()})
        with zipfile.ZipFile(artifact_path, "w") as wheel:
            for name, data in files.items():
                entry = zipfile.ZipInfo(name, model.date_time)
                entry.external_attr = model.external_attr
                wheel.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=9)


def shrunk(files: dict[str, bytes]) -> dict[str, bytes]:
    trees = {name: ast.parse(data) for name, data in files.items() if name.endswith(".py")}
    public = {each for name, tree in trees.items() for each in exported(name, tree)}
    shaders = {name: files.pop(name).decode() for name in sorted(files) if name.startswith(SHADERS)}
    bundle = {name.removeprefix(SHADERS): re.sub(r"(?m)^ *//.*\n", "", text) for name, text in shaders.items()}
    files = {f"{SHADERS.rstrip('/')}.json": json.dumps(bundle).encode(), **files}
    for name, tree in trees.items():
        files[name] = stripped(files[name].decode(), list(unseen_docstrings(name, tree, public))).encode()
    for name in [name for name in files if name.endswith(".js")]:
        files[name] = re.sub(rb"(?m)^ *(//|/\*\*| \*).*", b"", files[name])
    record = next(name for name in files if name.endswith(".dist-info/RECORD"))
    rows = [f"{name},sha256={digest(data)},{len(data)}\n" for name, data in files.items() if name != record]
    return {**files, record: "".join([*rows, f"{record},,\n"]).encode()}


def digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def exported(name: str, tree: ast.Module) -> Iterator[str]:
    """What a module lists in `__all__`, and all that a public namespace imports."""
    for node in ast.walk(tree) if NAMESPACE.fullmatch(name) else tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            yield from re.findall(r"\w+", ast.unparse(node.value))
        elif isinstance(node, ast.alias):
            yield node.name


def unseen_docstrings(name: str, tree: ast.Module, public: set[str]) -> Iterator[ast.Expr]:
    """A class outside the internal packages keeps its own, since a public function may return it."""
    for node in tree.body:
        title = getattr(node, "name", "")
        if isinstance(node, ast.ClassDef) and not INTERNAL.match(name):
            hidden = [each for each in node.body if re.fullmatch(r"_[a-z]\w*", getattr(each, "name", ""))]
        else:
            hidden = [] if title in public or (not title and NAMESPACE.fullmatch(name)) else [node]
        while hidden:
            hidden += body if isinstance(body := getattr(each := hidden.pop(), "body", None), list) else []
            if isinstance(each, ast.Expr) and isinstance(getattr(each.value, "value", None), str):
                yield each


def stripped(source: str, docstrings: list[ast.Expr]) -> str:
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline) if "# " in source else ():
        if token.type == tokenize.COMMENT and not token.string.startswith("# type:"):
            lines[token.start[0] - 1] = lines[token.start[0] - 1][: token.start[1]].rstrip()
    for node in docstrings:
        first, last = node.lineno - 1, node.end_lineno or node.lineno
        following = next((line for line in lines[last:] if line), "")
        is_whole_body = len(following) - len(following.lstrip()) < node.col_offset
        lines[first:last] = [" " * node.col_offset + "..." if is_whole_body else "", *[""] * (last - first - 1)]
    return "\n".join(lines)
