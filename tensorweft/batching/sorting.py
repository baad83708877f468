from typing import Any

from tensorweft.batching._shared import Names, one_axis_later
from tensorweft.engine.dispatch.run_kernel import ENGINE
from tensorweft.engine.registry import register_batching
from tensorweft.engine.tensor import Tensor
from tensorweft.kernel_names import ArgPartition, ArgSort, Partition, SearchSorted, Sort, TopK

for name in (ArgPartition, ArgSort, Partition, Sort, TopK):
    register_batching(name)(one_axis_later(name))


@register_batching(SearchSorted)
def searchsorted(batched: Names, /, table: Tensor, values: Tensor, side: str) -> Any:
    if "table" in batched:
        return NotImplemented  # the decomposition bisects all the tables at once
    return ENGINE.run_kernel(SearchSorted, {"table": table, "values": values}, {"side": side})
