"""Runs the editor's programs, one at a time, each in a fresh namespace."""

import ast
import asyncio
import functools
import gc
import inspect
import io
import json
import linecache
import re
import sys
import warnings
from typing import Any

import _page
import playground
import terminal
import tracebacks

import tensorweft as tw

_found: list[str] = []
_filename = ""
_program: asyncio.Task[str] | None = None
_outcome_if_cancelled = "stopped"
_set_backend = tw.set_backend


async def find_backends() -> str:
    """As JSON, the description of each backend, or the reason why it is missing."""
    await tw.ready()
    backends = {}
    for name in ("webgpu", "cpu"):
        try:
            _set_backend(name)
            await tw.ready()
            backends[name] = {"description": tw.zeros(0).device.description}
            _found.append(name)
        except RuntimeError as error:
            # Reword the error for a visitor, who called no function and gets the CPU automatically.
            reason = re.sub(r"^\w+: (webgpu is not available, because )?|, or use the 'cpu' backend", "", str(error))
            backends[name] = {"reason": reason.replace("navigator.gpu", "WebGPU")}
    return json.dumps(backends)


def run(filename: str, source: str, backend: str | None) -> asyncio.Task[str]:
    """Start a program, on the best backend if none is named. It ends as "finished", "failed" or "stopped"."""
    global _filename, _program, _outcome_if_cancelled
    _filename, _outcome_if_cancelled = filename, "stopped"
    _program = asyncio.ensure_future(_execute(filename, source, backend or _found[0]))
    return asyncio.ensure_future(_supervise(_program))


def cancel() -> None:
    """Stop the program at its next `await`, or in its `input`."""
    if _program:
        _program.cancel()
        terminal.interrupt()


def report_callback() -> None:
    """Show the error that a Python callback, such as a timer's, has just raised into JavaScript."""
    if isinstance(error := sys.last_exc, SystemExit):
        _exit_from_task(error.code)
    elif not isinstance(error, asyncio.CancelledError):
        _show(error)


@functools.wraps(_set_backend)
def _set_and_show_backend(name: Any) -> None:
    _set_backend(name)
    _page.showBackend(str(name).partition(":")[0])


async def _supervise(program: asyncio.Task[str]) -> str:
    await asyncio.wait([program])
    # As with asyncio.run, tasks end with their program. Otherwise they would print into the next one's output.
    if leftovers := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in leftovers:
            task.cancel()
        terminal.interrupt()
        await asyncio.wait(leftovers)
    terminal.flush()
    gc.collect()  # a namespace and its functions form a cycle, which holds the program's tensors
    return _outcome_if_cancelled if program.cancelled() else program.result()


async def _execute(filename: str, source: str, backend: str) -> str:
    # With no modification time, the entry is never checked against a file. Tracebacks quote their lines from it.
    linecache.cache[filename] = (len(source), None, io.StringIO(source).readlines(), filename)
    try:
        _restore_settings()
        tw.set_backend(backend)
        await tw.ready()  # this also replaces a device that was lost
        with warnings.catch_warnings():
            code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            result = eval(code, {"__name__": "__main__"})
            if code.co_flags & inspect.CO_COROUTINE:
                await result
    except asyncio.CancelledError:
        raise
    except SystemExit as request:
        return _exited(request.code)
    except BaseException as error:
        _show(error)
        return "failed"
    return "finished"


def _show(error: BaseException) -> None:
    terminal.print_error(tracebacks.describe(error))
    if line := tracebacks.line_in(_filename, error):
        _page.markLine(line)


def _exited(code: object) -> str:
    if code:
        terminal.print_error(f"SystemExit: {code}\n")
    return "failed" if code else "finished"


def _exit_from_task(code: object) -> None:
    global _outcome_if_cancelled
    _outcome_if_cancelled = _exited(code)
    cancel()


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Show an error from a task or a callback that nothing awaits."""
    if (error := context.get("exception")) is None:
        loop.default_exception_handler(context)
    elif not isinstance(error, SystemExit):
        _show(error)


def _restore_settings() -> None:
    """Undo what the last program may have changed."""
    tw.set_backend = _set_and_show_backend
    tw.set_default_dtype("float32")
    tw.set_narrowing(False)
    tw.set_fallback("warn")
    playground._Figure.count = 0
    terminal.reopen()
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_report)
    loop._system_exit_handler = _exit_from_task  # without it, Pyodide's loop goes on
