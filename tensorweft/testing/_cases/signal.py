from collections.abc import Iterator

from tensorweft import kernel_names as names
from tensorweft.testing._case import Case, Row, of_kinds
from tensorweft.testing._cases._shared import tolerance_of_sums
from tensorweft.testing._data import Data


def _correlations(name: str, data: Data) -> Iterator[Case]:
    for first, second in ((37, 5), (4, 37), (1, 1), (5003, 301)):
        short, long = sorted((first, second))
        runs = {"full": (0, long + short - 1), "same": ((short - 1) // 2, long), "valid": (short - 1, long - short + 1)}
        inputs = {"a": data.random(first), "b": data.random(second)}
        for label, (start, size) in runs.items():
            attrs = {"start": start, "size": size}
            case = Case(f"{first} by {second}, {label}", inputs, attrs, tolerance_of_sums(name))
            yield from (case, *case.as_views()) if (first, label) == (37, "full") else (case,)
    if data.kind == "f":
        inputs = {"a": data.with_non_finite(data.random(5, 9)).ravel(), "b": data.random(3)}
        yield Case("NaN and infinities", inputs, {"start": 0, "size": 47}, tolerance_of_sums(name))


ROWS = {names.Correlate: Row(of_kinds("fc", halves=False), _correlations)}
