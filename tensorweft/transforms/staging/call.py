"""A jitted function as one step, for when grad or vmap follows its inputs."""

from collections.abc import Sequence

from tensorweft.engine.graph import Graph, Var
from tensorweft.engine.routine import Routine
from tensorweft.engine.tensor import Tensor
from tensorweft.transforms.staging.graphs import pruned
from tensorweft.transforms.staging.replay import execute


class Call(Routine):
    name = "Call"
    body: Graph

    def __init__(self, graph: Graph) -> None:
        self.body, self.graphs = graph, [graph]

    def without_effects(self) -> "Call":
        return Call(pruned(self.body, effects=False))

    def results(self, xs: list[Tensor]) -> Sequence[Var]:
        return self.body.outputs

    def run(self, xs: list[Tensor]) -> list[Tensor]:
        return execute(self.body, xs)

    def pull_back(self, xs: list[Tensor], ys: list[Tensor], dys: list[Tensor], wanted: list[bool]) -> list[Tensor]:
        raise NotImplementedError

    def batch(self, xs: list[Tensor], batched: list[bool], size: int) -> tuple[list[Tensor], list[bool]]:
        raise NotImplementedError
