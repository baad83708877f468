"""A compiler in a process of its own, so that a crash counts against one shader."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from tools import ROOT
from tools.shaders import Outcome


class Worker:
    """The process reads shaders that each end in a zero byte, and answers each with a line of seconds and an error."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._command, self._environment = command, {**os.environ, **environment}
        self._start()

    def _start(self) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, text=True, env=self._environment, cwd=ROOT
        )

    def __call__(self, source: str) -> Outcome:
        print(source, end="\0", file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            seconds, _, error = line.partition(" ")
            return Outcome(error.strip(), float(seconds))
        status = self.close()
        self._start()
        return Outcome(f"the compiler crashed, with status {status}")

    def close(self) -> int:
        self._process.communicate()
        return self._process.returncode
