"""MkDocs hooks: the Markdown files at the root become pages, and so does each source file that a page links to."""

import posixpath
import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
MOVED = {
    ROOT / "README.md": "index.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
    ROOT / "CHANGELOG.md": "changelog.md",
}
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[)#])")
LEFT_OUT = {"__pycache__", "node_modules"}


def place_of(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return MOVED.get(path) or f"source/{path.relative_to(ROOT).as_posix()}.md"


def text_of(path: Path) -> str:
    if path.is_relative_to(DOCS) or path in MOVED:
        return path.read_text("utf-8")
    files = [each for each in sorted(path.rglob("*")) if each.is_file() and LEFT_OUT.isdisjoint(each.parts)] or [path]
    quoted = (
        f"## {each.relative_to(ROOT)}\n\n``````{each.suffix[1:]}\n{each.read_text('utf-8', 'replace')}``````"
        for each in files
    )
    return "\n\n".join(quoted)


def on_files(files: Files, config: Any) -> Files:
    pages, linked = [*DOCS.rglob("*.md"), *MOVED], set()

    def add(path: Path, text: str) -> None:
        if before := files.get_file_from_path(place_of(path)):
            files.remove(before)
        files.append(File.generated(config, place_of(path), content=text))

    def relinked(page: Path) -> str:
        def target(link: re.Match[str]) -> str:
            if not (path := (page.parent / link[0]).resolve()).exists():
                return link[0]  # MkDocs reports it, unless it is code
            linked.add(path)
            return posixpath.relpath(place_of(path), posixpath.dirname(place_of(page)) or ".")

        return LINK.sub(target, text_of(page))

    for page in pages:
        add(page, relinked(page))
    for path in linked:
        if place_of(path).startswith("source/"):
            add(path, text_of(path))
    return files
