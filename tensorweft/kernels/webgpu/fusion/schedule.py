"""Merging a segment's steps into groups, and then launching each group as one shader.

A step is a statement, a product, or the dispatch of a kernel that does not fuse. Each is offered to the groups before
it, latest first. It may join one if every group in between that it depends on can move ahead of that one.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from tensorweft.kernels.webgpu.fusion import horizontal
from tensorweft.kernels.webgpu.fusion.expression import memory_key
from tensorweft.kernels.webgpu.fusion.loops import Loop
from tensorweft.kernels.webgpu.fusion.products import Product
from tensorweft.kernels.webgpu.fusion.recorder import RecordedDispatch, Recorder, Scratch
from tensorweft.kernels.webgpu.fusion.statements import leaves_of
from tensorweft.kernels.webgpu.runtime.array import GpuArray

Step: TypeAlias = Loop | Product | RecordedDispatch

_WINDOW = 32  # the groups that a step is offered to
_SMALL_BYTES = 2**20  # a dispatch that makes more takes too long to gain from sharing a launch
_OUTPUT = -1  # stands for the caller among the steps that use a buffer


class _Group(NamedTuple):
    work: Any
    members: frozenset[int]
    """The positions of its steps."""
    reads: Set[Any]
    writes: Set[Any]

    def conflicts_with(self, reads: Set[Any], writes: Set[Any]) -> bool:
        """Whether the order matters between this group and work that reads and writes those storages."""
        return not (self.writes.isdisjoint(reads) and self.writes.isdisjoint(writes) and self.reads.isdisjoint(writes))


class _Uses:
    """Which steps use each scratch buffer."""

    def __init__(self, steps: Sequence[Step], outputs: Sequence[GpuArray]) -> None:
        self.groups = [_Group(step, frozenset({i}), step.reads, step.writes) for i, step in enumerate(steps)]
        self.users: dict[Any, set[int]] = collections.defaultdict(set)
        for i, group in enumerate(self.groups):
            for storage in group.reads | group.writes:
                self.users[storage].add(i)
        self._first = {storage: min(users) for storage, users in self.users.items()}
        self._slack = min(sum(x.nbytes for x in self.users if type(x) is not Scratch) // 64, _SMALL_BYTES)
        for x in outputs:
            self.users[x.storage].add(_OUTPUT)

    def temporaries(self, *groups: _Group) -> set[Any]:
        """The scratch storages that only these groups use. A shader for them all need not store those."""
        members = frozenset().union(*(each.members for each in groups))
        return {x for each in groups for x in each.writes if type(x) is Scratch and self.users[x] <= members}

    def feed_one_loop(self, *groups: _Group) -> bool:
        """Whether a single loop uses each result of these groups and nothing else does, as in a gated MLP."""
        consumers, *others = (self.users[x] - each.members for each in groups for x in each.writes)
        is_one = len(consumers) == 1 and _OUTPUT not in consumers and all(each == consumers for each in others)
        return is_one and isinstance(self.groups[min(consumers)].work, Loop)

    def may_run_early(self, groups: Iterable[_Group]) -> bool:
        """Whether these groups take so little new memory, compared with the inputs, that they may overtake others."""
        return self.new_bytes(groups) <= max(self._slack, 0)

    def may_run_late(self, group: _Group, ancestors: Iterable[_Group]) -> bool:
        """Whether `group` may wait for these groups. It may not if that keeps far more memory alive than it makes,
        by the measure of `Materializer.release_large_inputs`."""
        inputs = (x for x in group.reads - group.writes if type(x) is Scratch and _OUTPUT not in self.users[x])
        freed = sum(x.nbytes for x in inputs if max(self.users[x]) in group.members)
        made = self.new_bytes([group._replace(writes=group.writes - self.temporaries(group))])
        return 2 * freed <= 3 * made or self.may_run_early(ancestors)

    def new_bytes(self, groups: Iterable[_Group]) -> int:
        """The memory that these groups are the first to use."""
        return sum(
            x.nbytes for each in groups for x in each.writes if type(x) is Scratch and self._first[x] in each.members
        )


def scheduled(
    recorder: Recorder, steps: Sequence[Step], outputs: list[GpuArray]
) -> tuple[list[RecordedDispatch], list[GpuArray]]:
    """The dispatches that run the steps, and the outputs as those leave them."""
    uses = _Uses(steps, outputs)
    groups = _with_prologues(_merged(uses.groups, lambda *candidates: _fused(uses, *candidates)), uses)
    last_use = {storage: i for i, group in enumerate(groups) for storage in group.reads | group.writes}
    dispatches, reused = [], dict[Any, Any]()
    for i, group in enumerate(groups):
        if isinstance(work := group.work, RecordedDispatch):
            dispatches.append(work)
            continue
        temporaries, recorder.label = uses.temporaries(group), work.label
        dying = {x for x in group.reads if type(x) is Scratch and last_use[x] == i and _OUTPUT not in uses.users[x]}
        overwritten = _overwritten(work, group.writes - temporaries, dying - group.writes, uses, group.members)
        reused |= {new: reused.get(old, old) for new, old in overwritten.items()}
        work.launch(temporaries, overwritten)
        dispatches += recorder.take_dispatches()
    dispatches = [each._replace(buffers=[reused.get(x, x) for x in each.buffers]) for each in dispatches]
    outputs = [GpuArray(recorder, reused.get(x.storage, x.storage), x.layout) for x in outputs]
    if recorder.tuning.merges_dispatches:
        uses = _Uses(dispatches, outputs)
        singles = [each._replace(work=[each.work]) for each in uses.groups]
        groups = _merged(singles, lambda *candidates: _side_by_side(recorder, uses, *candidates))
        dispatches = [horizontal.merged(each.work) for each in groups]
    return dispatches, outputs


def _merged(steps: Sequence[_Group], merge: Callable[[_Group, _Group, list[_Group], bool], Any]) -> list[_Group]:
    """`merge` returns the work of a group and a step together, or None.

    It also gets the groups that would move ahead of that group, and whether they and the step would overtake others.
    """
    groups: list[_Group] = []
    for step in steps:
        ancestors: list[_Group] = []
        others: list[_Group] = []
        reads, writes = set[Any](), set[Any]()
        for group in itertools.islice(reversed(groups), _WINDOW):
            is_needed_by_ancestor = group.conflicts_with(reads, writes)
            if not is_needed_by_ancestor and (work := merge(group, step, ancestors, bool(others))):
                both = _Group(work, group.members | step.members, group.reads | step.reads, group.writes | step.writes)
                groups[-1 - len(ancestors) - len(others) :] = [*reversed(ancestors), both, *reversed(others)]
                break
            if is_needed_by_ancestor or group.conflicts_with(step.reads, step.writes):
                ancestors.append(group)
                reads |= group.reads
                writes |= group.writes
            else:
                others.append(group)
        else:
            groups.append(step)
    return groups


def _fused(uses: _Uses, group: _Group, step: _Group, ancestors: list[_Group], overtakes: bool) -> Loop | Product | None:
    """One shader for a group and a step that share an array. The arguments after `uses` are those of `_merged`."""
    first, second = group.work, step.work
    if step.reads.isdisjoint(group.reads | group.writes) or RecordedDispatch in (type(first), type(second)):
        return None
    if isinstance(second, Product):
        return first.with_sibling(second) if isinstance(first, Product) and uses.feed_one_loop(group, step) else None
    temporaries = uses.temporaries(group, step)
    saves_a_store = not temporaries.isdisjoint(group.writes & step.reads)
    if not saves_a_store and overtakes and not uses.may_run_early([step, *ancestors]):
        return None
    if not uses.may_run_late(group, ancestors):
        return None
    if isinstance(first, Loop):
        return first.merged(second, temporaries)
    # An update in place, as of an optimizer's state, has more to gain from the updates beside it.
    return first.with_epilogue(second, temporaries) if saves_a_store or uses.new_bytes([step]) else None


def _with_prologues(groups: list[_Group], uses: _Uses) -> list[_Group]:
    """Drop each loop whose result only matrix-vector products read, if each of those can compute it for itself."""
    position_of = {member: i for i, group in enumerate(groups) for member in group.members}
    kept = []
    for i, group in enumerate(groups):
        stored = group.writes - uses.temporaries(group) if isinstance(group.work, Loop) else ()
        users = {user for x in stored for user in uses.users[x] - group.members}
        readers = sorted({position_of.get(user, i) for user in users})
        if (
            len(stored) == 1
            and uses.new_bytes([group._replace(writes=stored)])
            and all(isinstance(groups[j].work, Product) for j in readers)
            and all(each.writes.isdisjoint(group.reads) for each in groups[i + 1 : readers[-1] + 1])
        ):
            works = [
                groups[j].work.with_prologue(group.work, uses.temporaries(group), uses.temporaries(groups[j]))
                for j in readers
            ]
            if all(works):
                for j, work in zip(readers, works, strict=True):
                    groups[j] = groups[j]._replace(work=work, reads=work.reads)
                continue
        kept.append(group)
    return kept


def _overwritten(
    work: Loop | Product, stored: Set[Any], dying: Set[Any], uses: _Uses, members: Set[int]
) -> dict[Any, Any]:
    """Maps the storages of new arrays to those of inputs that they can overwrite, since nothing needs those again."""
    leaves = [x for x in leaves_of(work.statements) if x.storage in dying]
    views = collections.Counter(
        x.storage for x in [*leaves, *(work.read_anywhere if isinstance(work, Product) else ())]
    )
    free = [x for x in leaves if views[x.storage] == 1 and x.layout.whole]
    taken: dict[Any, Any] = {}
    for statement in work.statements:
        target = statement.target
        is_new = type(target.storage) is Scratch and min(uses.users[target.storage] - {_OUTPUT}) in members
        if is_new and target.storage in stored and target.storage not in taken and target.layout.whole:
            for x in free:
                if memory_key(x)[1:] == memory_key(target)[1:] and x.storage not in taken.values():
                    taken[target.storage] = x.storage
                    break
    return taken


def _side_by_side(
    recorder: Recorder, uses: _Uses, group: _Group, step: _Group, ancestors: list[_Group], overtakes: bool
) -> list[RecordedDispatch] | None:
    """The members of one dispatch for a group and a step that are independent."""
    members = group.work + step.work
    if group.conflicts_with(step.reads, step.writes) or uses.new_bytes([step]) > _SMALL_BYTES:
        return None
    if (overtakes or ancestors) and not uses.may_run_early([step, *ancestors]):
        return None
    return members if horizontal.can_merge(members, recorder) else None
