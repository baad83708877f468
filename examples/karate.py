"""Rank the members of Zachary's karate club by PageRank, and tell from two of them how the club split.

The graph comes with networkx: ``pip install ".[demo]"``. Its ties are a sparse matrix, which is never made dense.
"""

import numpy as np

import tensorweft as tw
from tensorweft import nn, optim
from tensorweft.sparse import SparseTensor

DAMPING, TOLERANCE, STEPS = 0.85, 1e-6, 100


def pagerank(ties: SparseTensor) -> tw.Tensor:
    """The share of its time that a random walk spends at each node. From a node with no ties it jumps anywhere."""
    outgoing = ties.sum(axis=1).to_dense()
    is_stuck = outgoing == 0
    walk = (ties / tw.where(is_stuck, 1, outgoing)[:, None]).T

    @tw.jit
    def step(ranks: tw.Tensor) -> tuple[tw.Tensor, tw.Tensor]:
        jumping = DAMPING * tw.sum(ranks * is_stuck) + 1 - DAMPING
        moved = DAMPING * (walk @ ranks) + jumping / len(ranks)
        return moved, tw.sum(abs(moved - ranks))

    ranks, change = step(tw.full(len(ties), 1 / len(ties)))
    while change > TOLERANCE:
        ranks, change = step(ranks)
    return ranks


class GraphNetwork(nn.Module):
    """Kipf and Welling's GCN: each layer averages a node with its neighbours. A node's only feature is its index."""

    def __init__(self, ties: SparseTensor, hidden: int, classes: int) -> None:
        nodes = tw.arange(len(ties))
        linked = ties + SparseTensor(tw.stack([nodes, nodes], axis=1), tw.ones(len(ties)), ties.shape)
        scale = linked.sum(axis=1).to_dense() ** -0.5
        self.register_buffer("average", linked * scale[:, None] * scale)
        self.first = nn.Linear(len(ties), hidden)
        self.second = nn.Linear(hidden, classes)

    def forward(self) -> tw.Tensor:
        return self.average @ self.second(nn.relu(self.first(self.average)))


def classify(ties: SparseTensor, known: tw.Tensor, labels: tw.Tensor) -> tw.Tensor:
    """A class for every node, from the `labels` of those that are `known`."""
    model = GraphNetwork(ties, hidden=16, classes=2)
    optimizer = optim.Adam(model, lr=0.01, weight_decay=5e-4)

    @tw.jit
    def train_step() -> None:
        optimizer.step(tw.grad(lambda model: nn.cross_entropy(model()[known], labels))(model))

    for _ in range(STEPS):
        train_step()
    return model().argmax(axis=1)


def main() -> None:
    import networkx

    graph = networkx.karate_club_graph()
    ties = SparseTensor.from_scipy(networkx.to_scipy_sparse_array(graph, dtype=np.float32))
    sides = tw.array([club == "Officer" for _, club in graph.nodes(data="club")], "int32")
    print(f"Backend: {ties.device}")

    ranks = pagerank(ties)
    print("PageRank:", ", ".join(f"member {i} {ranks[i]:.4f}" for i in tw.argsort(-ranks)[:3].tolist()))

    tw.random.seed(0)
    leaders = tw.array([0, 33])
    right = tw.sum(classify(ties, leaders, sides[leaders]) == sides) - len(leaders)
    print(f"From the two leaders' sides, it tells those of {right} of the other {len(ties) - len(leaders)} members")


if __name__ == "__main__":
    main()
