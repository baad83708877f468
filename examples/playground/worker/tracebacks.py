"""An error as a visitor needs it: with the frames of their own code, and none of a library's."""

import re
import traceback
from pathlib import Path

import playground

_LIBRARIES = ("/lib/", f"{Path(__file__).parent}/", "<frozen ")
_TOKEN = re.compile(r"(?<=\bhf_)[A-Za-z0-9]{30,}")


def describe(error: BaseException) -> str:
    """Format an error. Access tokens of the Hub are masked, since people copy the output into bug reports."""
    return _TOKEN.sub(lambda token: "*" * len(token[0]), _format(error))


def _format(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    _keep_own_frames(report)
    if not _is_of_a_download(error):
        return "".join(report.format())
    # The code is not at fault, and its line may hold a token.
    place = [f'File "{frame.filename}", line {frame.lineno}\n' for frame in report.stack[-1:]]
    return "".join([*place, *report.format_exception_only()])


def line_in(filename: str, error: BaseException) -> int | None:
    """The line of that file that is nearest to the error."""
    if isinstance(error, SyntaxError) and error.filename == filename:
        return error.lineno
    if isinstance(error, BaseExceptionGroup) and (line := line_in(filename, error.exceptions[0])):
        return line
    message = "".join(traceback.format_exception_only(error))
    if call := re.search(rf"The call is at {re.escape(filename)}:(\d+)", message):
        return int(call[1])  # the GPU found the fault, and a later line raised it
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == filename]
    return lines[-1] if lines else None


def _keep_own_frames(report: traceback.TracebackException) -> None:
    frames, is_own = [], True
    for frame in report.stack:
        if frame.filename != "<string>":  # generated code, such as a dataclass's, goes with its caller
            is_own = not frame.filename.startswith(_LIBRARIES)
        if is_own:
            frames.append(frame)
    report.stack[:] = frames
    for other in filter(None, [report.__cause__, report.__context__, *(report.exceptions or [])]):
        _keep_own_frames(other)
    if report.__context__ and not report.__context__.stack:  # a library raised it and caught it
        report.__context__ = None


def _is_of_a_download(error: BaseException) -> bool:
    return any(
        frame.f_code is playground.download_model.__code__
        or frame.f_globals.get("__name__") == "tensorweft.io._downloads"
        for frame, _ in traceback.walk_tb(error.__traceback__)
    )
