"""A program's standard streams. Its input comes from a box under the output."""

import asyncio
import contextlib
import getpass
import io
import sys

import _page
from pyodide.ffi import can_run_sync, run_sync

_questions: set[asyncio.Future[str]] = set()


def _ask(is_secret: bool) -> str:
    """The next line that the visitor sends, with its newline, or "" for the end of the input."""
    if not can_run_sync():
        message = "input: Python cannot wait for typing here (that takes a browser with JSPI)."
        raise RuntimeError(f"{message} Use \"async for line in playground.Text('Your text'):\".")
    flush()
    _questions.add(question := asyncio.ensure_future(_page.readLine(is_secret)))
    try:
        return run_sync(question)
    finally:
        _questions.discard(question)


class _Keyboard(io.RawIOBase):
    def __init__(self) -> None:
        self._unread = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:
        line = self._unread or _ask(is_secret=False).encode()
        count = min(len(buffer), len(line))
        buffer[:count], self._unread = line[:count], line[count:]
        return count


def _getpass(prompt: str = "Password: ", stream: object = None, *, echo_char: str | None = None) -> str:
    print(prompt, end="")
    if not (line := _ask(is_secret=True)):
        raise EOFError("getpass: the input was ended.")
    return line.removesuffix("\n")


def reopen() -> None:
    """Make the streams anew, since a program may replace or close them, as `exit` does."""
    sys.stdin = sys.__stdin__ = io.TextIOWrapper(io.BufferedReader(_Keyboard()), "utf-8")
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__ = [
        open(number, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
        for number in (1, 2)
    ]
    getpass.getpass = _getpass


def flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(ValueError):  # it is closed
            stream.flush()


def print_error(text: str) -> None:
    """Print `text` after all of the program's output, even if the program has replaced or closed its streams."""
    flush()
    _page.print("stderr", text)


def interrupt() -> None:
    """Raise CancelledError in each wait for input. Such a wait is not an `await`, so cancelling its task misses it."""
    for question in _questions:
        question.cancel()
