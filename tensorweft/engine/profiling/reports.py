"""A profile as a table, and as a timeline."""

import collections
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from tensorweft.engine.errors import brief, invalid
from tensorweft.engine.profiling.calls import Call, KernelTime

_HEADINGS = "kernel", "calls", "dispatches", "GPU ms", "share", "host ms", "MB", "GB/s"


def table(times: Sequence[KernelTime], most: int | None, footer: str) -> str:
    """The totals of each kernel, with all beyond the first `most` rows in one. Empty if nothing was timed."""
    if most is not None and (type(most) is not int or most < 0):
        raise invalid(ValueError, f"rows must be a count or None, but got {brief(most)}. Try 30.", "table")
    groups = collections.defaultdict(list)
    if not times:
        return ""
    is_on_gpu = any(each.gpu_seconds for each in times)

    def seconds(calls: Sequence[KernelTime]) -> float:
        return sum((each.gpu_seconds or 0) if is_on_gpu else each.host_seconds for each in calls)

    def row(name: str, calls: Sequence[KernelTime]) -> list[str]:
        dispatches, nbytes = sum(each.dispatches for each in calls), sum(each.nbytes for each in calls)
        is_known = all(each.gpu_seconds is not None for each in calls)
        return [
            name if name.isprintable() else repr(name),
            f"{len(calls):,}",
            f"{dispatches:,}",
            "" if not dispatches else f"{seconds(calls) * 1e3:,.3f}" if is_known and is_on_gpu else "?",
            f"{seconds(calls) / (seconds(times) or 1):.0%}",
            f"{sum(each.host_seconds for each in calls) * 1e3:,.3f}",
            f"{nbytes / 1e6:,.2f}",
            f"{nbytes / seconds(calls) / 1e9:,.2f}" if is_known and nbytes and seconds(calls) else "",
        ]

    for each in times:
        groups[each.scope + each.name].append(each)
    ranked = sorted(groups.items(), key=lambda group: -seconds(group[1]))
    if rest := ranked[len(ranked) if most is None else most :]:
        ranked[most:] = [(f"{len(rest)} more", [each for _, calls in rest for each in calls])]
    rows = [list(_HEADINGS), *itertools.starmap(row, ranked), row("total", times)]
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(name_width), *map(str.rjust, figures, widths)]).rstrip() for name, *figures in rows]
    if any(each.gpu_seconds is None for each in times):
        lines.append("?: the GPU has no timestamp queries, or Python cannot block here and has awaited no read yet.")
    return "\n".join([*lines, footer])


class _Slice(NamedTuple):
    start: int
    end: int
    """In nanoseconds, on the host's clock."""
    call: Call


def _tracks(calls: Sequence[Call]) -> dict[str, list[_Slice]]:
    """The slices of each thread and each GPU.

    A GPU's clock has an arbitrary origin. It is shifted just enough that no batch begins before its submission.
    """
    tracks, threads, on_gpu = collections.defaultdict(list), dict[int, str](), collections.defaultdict(list)
    for call in calls:
        name = threads.setdefault(call.thread, f"Python, thread {len(threads) + 1}" if threads else "Python")
        if call.end > call.start:  # what jit replays takes no time of its own in Python
            tracks[name].append(_Slice(round(call.start * 1e9), round(call.end * 1e9), call))
        for clock, start, end in call.spans() or ():
            on_gpu[clock.device].append((round(clock.submitted * 1e9) - start, _Slice(start, end, call)))
    for number, spans in enumerate(on_gpu.values()):
        shift, track = max(lag for lag, _ in spans), tracks[f"GPU {number + 1}" if number else "GPU"]
        for start, end, call in sorted((each for _, each in spans), key=lambda each: each[:2]):
            begin = max(start + shift, track[-1].end if track else 0)  # a track's slices may not overlap
            track.append(_Slice(begin, max(end + shift, begin), call))
    return tracks


def _nested(slices: Sequence[_Slice], depth: int = 0) -> Iterator[tuple[str, int, int, dict[str, Any]]]:
    """The slices, with an enclosing one in front of each group of consecutive slices in one name scope."""
    for scope, group in itertools.groupby(slices, lambda each: each.call.scope.split("/")[:-1][depth : depth + 1]):
        members = list(group)
        if scope:
            yield scope[0], members[0].start, max(each.end for each in members), {}
            yield from _nested(members, depth + 1)
        else:
            yield from ((call.name, start, end, {"bytes of the call": call.nbytes}) for start, end, call in members)


def save_trace(calls: Sequence[Call], file: str | os.PathLike[str] | IO[str]) -> None:
    if not (isinstance(file, str | os.PathLike) or hasattr(file, "write")):
        message = f"file must be a path or a text file, but got {brief(file)}. Try 'trace.json'."
        raise invalid(TypeError, message, "save_trace")
    origin = round(min((call.start for call in calls), default=0) * 1e9)
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "tensorweft"}}]
    for number, (track, slices) in enumerate(_tracks(calls).items(), 1):
        place = {"pid": 1, "tid": number}
        events.append({"ph": "M", **place, "name": "thread_name", "args": {"name": track}})
        for name, start, end, details in _nested(slices):
            span = {"ts": (start - origin) / 1e3, "dur": (end - start) / 1e3}
            events.append({"ph": "X", **place, **span, "name": name, "cat": "kernel" if details else "scope"})
            events[-1]["args"] = details
    text = json.dumps({"traceEvents": events, "displayTimeUnit": "ms"})
    if isinstance(file, str | os.PathLike):
        Path(file).write_text(text, encoding="utf-8")
    else:
        file.write(text)
