"""Runs the editor's programs, one at a time, each in a fresh namespace."""

import ast
import asyncio
import gc
import inspect
import json
import linecache
import sys
import traceback
import warnings

import playground

import tensorweft as tw

_found: list[str] = []
_program: asyncio.Task[str] | None = None


async def find_backends() -> str:
    """As JSON, the description of each backend, or the reason why it is missing."""
    await tw.ready()
    backends = {}
    for name in ("webgpu", "cpu"):
        try:
            await _select(name)
            backends[name] = {"description": tw.zeros(0).device.description}
            _found.append(name)
        except RuntimeError as error:
            backends[name] = {"reason": str(error)}
    return json.dumps(backends)


def run(filename: str, source: str, backend: str | None) -> asyncio.Task[str]:
    """Start a program, on the best backend if none is named. It ends as "finished", "failed" or "stopped"."""
    global _program
    _program = asyncio.ensure_future(_execute(filename, source, backend or _found[0]))
    return asyncio.ensure_future(_supervise(_program))


def cancel() -> None:
    """Stop the program at its next `await`."""
    if _program:
        _program.cancel()


async def _select(backend: str) -> None:
    tw.set_backend(backend)
    await tw.ready()


async def _supervise(program: asyncio.Task[str]) -> str:
    await asyncio.wait([program])
    # As with asyncio.run, tasks end with their program. Otherwise they would print into the next one's output.
    if leftovers := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in leftovers:
            task.cancel()
        await asyncio.wait(leftovers)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    sys.stdout.flush()
    sys.stderr.flush()
    gc.collect()  # a namespace and its functions form a cycle, which holds the program's tensors
    return "stopped" if program.cancelled() else program.result()


async def _execute(filename: str, source: str, backend: str) -> str:
    # With no modification time, the entry is never checked against a file. Tracebacks quote their lines from it.
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    try:
        await _select(backend)  # this also replaces a device that was lost
        _restore_settings()
        with warnings.catch_warnings():
            code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            result = eval(code, {"__name__": "__main__"})
            if code.co_flags & inspect.CO_COROUTINE:
                await result
    except asyncio.CancelledError:
        raise
    except SystemExit as request:
        if request.code:
            print(f"SystemExit: {request.code}", file=sys.__stderr__)
            return "failed"
    except BaseException as error:
        sys.__stdout__.flush()
        without_this_frame = error.__traceback__.tb_next
        traceback.print_exception(type(error), error, without_this_frame, file=sys.__stderr__)
        return "failed"
    return "finished"


def _restore_settings() -> None:
    """Undo what the last program may have changed."""
    tw.set_default_dtype("float32")
    tw.set_narrowing(False)
    tw.set_fallback("warn")
    playground._Figure.count = 0
    sys.stdout.reconfigure(line_buffering=True)
