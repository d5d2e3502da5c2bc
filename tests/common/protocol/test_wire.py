import pickle
from contextlib import suppress

import lz4.frame
import msgpack
import numpy as np
import pytest

from apex_mesh.common.protocol.messages import Weights
from apex_mesh.common.protocol.wire import BadMessage


def weights(**arrays):
    return Weights(plan="p", version="v", updates=3, state_dict=arrays)


def frame(**changes):
    content = {"format": 1, "plan": "p", "version": "v", "updates": 3, "state_dict": {}}
    return lz4.frame.compress(msgpack.packb(content | changes))


def with_array(**changes):
    return frame(state_dict={"a": {"dtype": "float32", "shape": [2], "data": bytes(8)} | changes})


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_arrays_keep_their_type_shape_and_order(dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype).T
    decoded = Weights.decode(weights(a=array).encode()).state_dict["a"]
    np.testing.assert_array_equal(decoded, array, strict=True)


@pytest.mark.parametrize(
    ("blob", "reason"),
    [
        (b"", "lz4"),
        (pickle.dumps({"format": 1}), "lz4"),
        (lz4.frame.compress(pickle.dumps({"format": 1})), "malformed"),
        (frame()[:-6], "cut off"),
        (lz4.frame.compress(b"abc", store_size=False), "content size"),
        (lz4.frame.compress(bytes(10**6)), "limit"),
        (lz4.frame.compress(msgpack.packb([1])), "format"),
        (frame(format=2), "format is 2"),
        (frame(updates=-1), "updates"),
        (with_array(dtype="object"), "dtype"),
        (with_array(shape=[3]), "malformed"),
        (with_array(data="text"), "state_dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes_are_refused_with_the_reason(blob, reason):
    with pytest.raises(BadMessage, match=reason):
        Weights.decode(blob, max_bytes=10**5)


def test_damage_is_refused_or_harmless():
    rng, array = np.random.default_rng(0), np.arange(40, dtype=np.float32)
    blob = weights(a=array).encode()
    for _ in range(2000):
        damaged = bytearray(blob)
        damaged[rng.integers(len(blob))] = rng.integers(256)
        with suppress(BadMessage):
            np.testing.assert_array_equal(Weights.decode(bytes(damaged)).state_dict["a"], array)
