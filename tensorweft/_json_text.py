"""Parsing JSON from outside. In a browser deep nesting overflows the stack, which is fatal to Pyodide."""

import json
import re
from typing import Any

import numpy as np

_DEEPEST = 500  # a saved pytree may be 100 deep, and each level takes up to 4 in JSON
_NO_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)


def parse(text: str | bytes, **options: Any) -> Any:
    """`json.loads` of UTF-8. Any fault is a ValueError."""
    text = text if isinstance(text, str) else text.decode("utf-8-sig")
    brackets = np.frombuffer(_NO_BRACKETS.sub(b"", text.encode(errors="replace")), np.int8)
    if np.cumsum((brackets & 2) - 1, dtype=np.int32).max(initial=0) > _DEEPEST:  # that bit is set in [ and {
        raise ValueError(f"it is nested more than {_DEEPEST} deep")
    try:
        return json.loads(text, **options)
    except RecursionError as error:  # the caller was deep in its stack already
        raise ValueError(str(error)) from None
