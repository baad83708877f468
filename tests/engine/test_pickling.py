import base64
import pickle

import numpy as np
import pytest

import tensorweft as tw
from tensorweft.engine import pickling
from tests.support.helpers import ALL_GPU_DTYPES, check, rounded, sample, strided_views

# Written by the first release that pickled tensors. It must open for ever.
FORMAT_1 = (
    "gASV/AAAAAAAAABdlCiMGnRlbnNvcndlZnQuZW5naW5lLnBpY2tsaW5nlIwHcmVzdG9yZZSTlChLAYwIYmZsb2F0MTaUSwJLAoaUjAZ3ZWJncHWU"
    "QwjAPwAAAMBAQJR0lFKUaAMoSwGMBWludDY0lEsBhZSMA2NwdZRDCAAAAAAA////lHSUUpRoAyhLAYwHZmxvYXQzMpRLAksDhpSMBG1ldGGUTnSU"
    "UpSMGHRlbnNvcndlZnQuZW5naW5lLmR0eXBlc5SMCGFzX2R0eXBllJOUjARpbnQ4lIWUUpSMEXRlbnNvcndlZnQucmFuZG9tlIwJR2VuZXJhdG9y"
    "lJOUSweFlFKUZS4="
)


def test_format_1(gpu):
    matrix, vector, meta, dtype, rng = pickle.loads(base64.b64decode(FORMAT_1))
    check(matrix, rounded([[1.5, 0], [-2, 3]], "bfloat16"))
    check(vector, np.int64([-(2**40)]))
    assert (matrix.device, vector.device, meta.device, meta.shape, dtype) == ("webgpu", "cpu", "meta", (2, 3), tw.int8)
    assert rng.random(3).tolist() == tw.random.default_rng(7).random(3).tolist()


@pytest.mark.parametrize("dtype", [*ALL_GPU_DTYPES, "float64", "complex128"])
def test_round_trip(backend, dtype):
    whole = sample((3, 5), dtype)
    for x, array in [
        *strided_views(whole),
        (tw.array(whole[:0]), whole[:0]),
        (tw.array(whole[0, 0, ...]), whole[0, 0, ...]),
    ]:
        again = pickle.loads(pickle.dumps(x))
        check(again, array)
        assert again.device == backend


def test_a_restored_tensor_can_be_written_to(backend):
    x = pickle.loads(pickle.dumps(tw.zeros(2)))
    x[0] += 1
    assert x.tolist() == [1, 0]


def test_a_missing_backend_gives_way_to_the_current_one(backend):
    x = pickling.restore(1, "uint8", (2,), "a plugin's", b"\1\2")
    assert (x.device, x.tolist()) == (backend, [1, 2])


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match=r"format 2\. Upgrade"):
        pickling.restore(2, "anything")


def test_a_generator_goes_on_where_it_was(backend):
    rng = tw.random.default_rng(3)
    rng.random(5)
    assert pickle.loads(pickle.dumps(rng)).random(4).tolist() == rng.random(4).tolist()
