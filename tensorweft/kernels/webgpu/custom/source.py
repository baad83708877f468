"""The WGSL of a custom kernel: checking it, quoting it in errors, and defining the kernels that it calls."""

import difflib
import linecache
import re
from collections.abc import Sequence

from tensorweft import kernel_names as names
from tensorweft.engine.errors import brief, invalid
from tensorweft.kernels.webgpu.codegen.expressions import EXPRESSIONS
from tensorweft.kernels.webgpu.codegen.linking import declared
from tensorweft.kernels.webgpu.device.driver import CompilationMessage

_IDENTIFIER = re.compile(r"(?!__|_$)[A-Za-z_][A-Za-z0-9_]*")
_LINE_BREAK = re.compile("\r\n|[\r\v\f\x85\u2028\u2029]")  # to WGSL, all of these end a line
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


class WgslSource:
    """Some WGSL, and where it came from: all of `file`, or a string that was passed at the line `given_at` of it."""

    def __init__(self, source: str, file: str, given_at: int | None = None) -> None:
        if not isinstance(source, str):
            raise invalid(TypeError, f"WGSL must be text, but got {brief(source)}. Pass a string.")
        self.source = _LINE_BREAK.sub("\n", source)
        self.file, self.given_at = file, given_at
        self.code = self._without_comments()
        """The source with spaces in place of its comments."""
        self._check_brackets()

    def mentions(self, name: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(name)}\b", self.code))

    def error(self, rule: str, position: int, remedy: str) -> ValueError:
        line, column = self.source.count("\n", 0, position) + 1, position - self.source.rfind("\n", 0, position)
        return invalid(ValueError, f"{rule}.\n{self.quote(line, column)}\n{remedy}")

    def quote(self, line: int, column: int) -> str:
        """Show a position as a traceback would. Lines and columns count from 1."""
        file_text = "".join(linecache.getlines(self.file))
        if self.given_at is None:
            where = f'File "{self.file}", line {line}'
        elif starts := [file_text.count("\n", 0, at.start()) for at in re.finditer(re.escape(self.source), file_text)]:
            given_at = self.given_at
            where = f'File "{self.file}", line {min(starts, key=lambda start: abs(start + 1 - given_at)) + line}'
        else:
            where = f'File "{self.file}", line {self.given_at}, in line {line} of the WGSL'
        return _quoted(where, self.source.split("\n")[line - 1], column)

    def _without_comments(self) -> str:
        code, depth, start = list(self.source), 0, 0
        marks, at = re.compile(r"//|/\*|\*/"), 0
        while mark := marks.search(self.source, at):
            at = mark.end()
            if depth == 0:
                start = mark.start()
            if mark[0] == "/*":  # these nest
                depth += 1
            elif depth:
                depth -= mark[0] == "*/"
                at -= mark[0] == "//"
            elif mark[0] == "//":
                at = (self.source + "\n").index("\n", at)
            else:
                at -= 1
                continue
            if depth == 0:
                code[start:at] = blanked(self.source[start:at])
        if depth:
            raise self.error("a comment must end", start, "Close it with */.")
        return "".join(code)

    def _check_brackets(self) -> None:
        """Raise if brackets do not pair up. The compiler would report that in our own code, which follows."""
        opened: list[re.Match[str]] = []
        for bracket in re.finditer(r"[][(){}]", self.code):
            if bracket[0] in _CLOSERS:
                opened.append(bracket)
            elif opened and _CLOSERS[opened[-1][0]] == bracket[0]:
                opened.pop()
            else:
                opened = opened or [bracket]
                break
        if opened:
            raise self.error(
                f"brackets must pair up, but this {opened[-1][0]} does not", opened[-1].start(), "Correct it."
            )


def blanked(text: str) -> str:
    """A space for each character, so that all that follows keeps its line and column."""
    return re.sub(".", " ", text)


def _quoted(where: str, text: str, column: int) -> str:
    indent = len(text) - len(text.lstrip())
    return f"  {where}\n    {text.strip()}\n    {' ' * (column - 1 - indent)}^"


def _column_in(written: str, compiled: str, column: int) -> int:
    """Map a column of the compiled line, whose aliases are written out, to the line as the user wrote it."""
    ours, theirs = (re.findall(r"\w+|.", line) for line in (compiled, written))
    for tag, start, stop, own_start, _ in difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_opcodes():
        if column <= len("".join(ours[:stop])):
            return len("".join(theirs[:own_start])) + (column - len("".join(ours[:start])) if tag == "equal" else 1)
    return column


def check_name(name: object) -> str:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        raise invalid(ValueError, f"a name in a shader must be an identifier, but got {brief(name)}. Rename it.")
    return name


def explain(
    problem: CompilationMessage, module: str, texts: Sequence[tuple[int, WgslSource]], context: str = ""
) -> str:
    """The message for a compile error in `module`. Each of `texts` comes with the number of lines before it."""
    lines, quotes, generated = module.split("\n"), [], []
    for line, column in problem.positions:
        inside = [
            text.quote(line - skip, _column_in(text.code.split("\n")[line - skip - 1], lines[line - 1], column))
            for skip, text in texts
            if 0 < line - skip <= text.code.count("\n") + 1
        ]
        quotes += inside
        if not inside and 0 < line <= len(lines):
            generated.append(_quoted("In the code made from the declarations", lines[line - 1], column))
    quotes = quotes or generated + [text.quote(1, 1).partition("\n")[0] for _, text in texts[-1:]]
    headline = f"a shader did not compile{context}: {problem.message.rstrip('.')}."
    return "\n".join([headline, *dict.fromkeys(quotes), "Correct the WGSL."])


def kernel_functions(code: str, wgsl_type: str) -> str:
    """Our elementwise kernels that `code` calls, as functions on one type."""
    functions = []
    for name in sorted(set(re.findall(r"\b([A-Z]\w*)\s*\(", code)) - declared(code) - {names.Cast, names.Where}):
        if expression := EXPRESSIONS.get(name, {}).get(wgsl_type):
            result = "bool" if name in names.PREDICATES else "complex64" if name == names.Complex else wgsl_type
            result = "f32" if name in names.PROJECTIONS and result == "complex64" else result
            parameters = ", ".join(f"{each}: {wgsl_type}" for each in names.SIGNATURES[name][0])
            functions.append(f"fn {name}({parameters}) -> {result} {{ return {expression}; }}\n")
    return "".join(functions)
