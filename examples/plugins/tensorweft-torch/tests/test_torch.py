"""What the conformance kit cannot know about: torch itself."""

import pytest
import torch
from tensorweft_torch.backend import TorchBackend

import tensorweft as tw
from tensorweft.plugin import from_primitive, to_primitive


@pytest.fixture(autouse=True)
def on_torch() -> None:
    tw.set_backend("torch")
    tw.set_fallback("raise")


def test_memory_is_shared_with_torch_but_never_overwritten() -> None:
    theirs = torch.arange(3.0, device=to_primitive(tw.ones(1)).device)
    x, y = from_primitive(theirs), tw.zeros(3)
    assert to_primitive(x).data_ptr() == theirs.data_ptr()
    lent = to_primitive(y)
    x[0] = y[0] = 7
    assert (x.tolist(), theirs.tolist(), y.tolist(), lent.tolist()) == ([7, 1, 2], [0, 1, 2], [7, 0, 0], [0, 0, 0])


def test_gradients_match_autograd() -> None:
    x, w, rows = tw.random.normal((5, 4), seed=1), tw.random.normal((4, 3), seed=2), [0, 2, 2]
    ours = tw.grad(lambda x, w: tw.nn.log_softmax(tw.tanh(x[rows]) @ w).max(0).sum(), (0, 1))(x, w)
    a, b = (to_primitive(each).requires_grad_() for each in (x, w))
    theirs = torch.autograd.grad((a[rows].tanh() @ b).log_softmax(-1).amax(0).sum(), (a, b))
    torch.testing.assert_close([to_primitive(each) for each in ours], list(theirs))


def test_memory_is_counted_once_and_released() -> None:
    before = tw.memory().live_bytes
    views = [(x := tw.zeros((10, 25))).T, x.reshape(-1), x[2:]]
    assert tw.memory().live_bytes - before == 1000
    del x, views
    assert tw.memory().live_bytes == before


@pytest.mark.parametrize("enabled", [False, True])
def test_autocast_does_not_reach_matmul(enabled: bool) -> None:
    x = tw.full((1, 1), 1 + 2**-11)
    with torch.autocast(to_primitive(x).device.type, enabled=enabled):
        assert (x @ x).item() == (1 + 2**-11) ** 2


def test_jit_of_vmap_of_grad_matches_torchs_own(monkeypatch: pytest.MonkeyPatch) -> None:
    x, w, labels = tw.random.normal((5, 4), seed=1), tw.random.normal((4, 3), seed=2), tw.arange(5) % 3
    ours = tw.jit(tw.vmap(tw.grad(lambda w, x, at: tw.nn.log_softmax(tw.tanh(x) @ w)[at]), (None, 0, 0)))
    theirs = torch.vmap(torch.func.grad(lambda w, x, at: (x.tanh() @ w).log_softmax(0).gather(0, at)[0]), (None, 0, 0))
    compiled = []
    run_node = TorchBackend.run_node
    monkeypatch.setattr(TorchBackend, "run_node", lambda *args: compiled.append(args[1].kernel) or run_node(*args))
    for batch in (x, 2 * x):
        want = theirs(to_primitive(w), to_primitive(batch), to_primitive(labels).long()[:, None])
        torch.testing.assert_close(to_primitive(ours(w, batch, labels)), want)
    assert compiled.count("Tanh") == 2


def test_a_jitted_result_is_the_callers_own() -> None:
    constant = tw.jit(lambda: tw.array(1.0).reshape(1))
    constant()[0] = 5
    assert constant().tolist() == [1]


def test_jit_gives_way_to_a_kernel_that_declines() -> None:
    over_both_axes = tw.jit(lambda x: tw.nn.softmax(x + 1, (0, 1)))
    assert over_both_axes(tw.zeros((2, 2))).tolist() == [[0.25, 0.25], [0.25, 0.25]]
