"""The one encoding, for Redis and for files: an lz4 frame around a msgpack map.

Decoding builds only plain values and numeric arrays, so no input can run code.
"""

from collections.abc import Sequence
from mmap import mmap
from typing import Any, ClassVar, Self

import lz4.frame
import msgpack
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

Array = NDArray[Any]
Arrays = dict[str, Array]
Blob = bytes | mmap

MAX_BYTES = 512 * 2**20
"""The longest string that Redis takes."""

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {name: np.dtype(name) for name in ["bool", *_INTEGERS, "float16", "float32", "float64"]}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_ARRAY_KEYS = {"dtype", "shape", "data"}


class BadMessage(ValueError):
    """Bytes that are not the message that they should be."""


class NotFinite(BadMessage):
    """Sound bytes with NaN or infinity in them."""


class Message(BaseModel):
    """Anything that is sent or saved."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True, frozen=True, allow_inf_nan=False, populate_by_name=True
    )
    FORMAT: ClassVar[int] = 1
    """The format that is written. All from 1 up to it are read."""
    COMPRESSION: ClassVar[int] = 0
    """lz4's level. Far below 0, it hardly looks for repeats."""

    def encode(self) -> bytes:
        content = {"format": self.FORMAT, **self.model_dump(by_alias=True)}
        packed = msgpack.packb(content, default=_pack_array)
        blob: bytes = lz4.frame.compress(
            packed, compression_level=self.COMPRESSION, content_checksum=True
        )
        return blob

    @classmethod
    def decode(cls, blob: Blob, max_bytes: int = MAX_BYTES) -> Self:
        packed = _decompress(blob, max_bytes)
        try:
            content = msgpack.unpackb(packed, object_hook=_unpack_array)
        except (ValueError, TypeError) as error:
            raise BadMessage(f"its content is malformed ({error})") from None
        found = content.get("format") if isinstance(content, dict) else None
        if not isinstance(found, int) or not 1 <= found <= cls.FORMAT:
            raise BadMessage(
                f"its format is {found!r:.20}, and this release reads up to {cls.FORMAT}"
            )
        try:
            return cls.model_validate(content)
        except ValidationError as errors:
            first = errors.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise BadMessage(f"its field {place!r:.60} is wrong ({first['msg']})") from None


def _decompress(blob: Blob, max_bytes: int) -> bytes:
    try:
        size = lz4.frame.get_frame_info(blob)["content_size"]
        if size == 0:
            raise BadMessage("its lz4 frame does not state the content size")
        if size > max_bytes:
            raise BadMessage(f"it holds {size:,} bytes, and the limit is {max_bytes:,}")
        reader = lz4.frame.LZ4FrameDecompressor()
        packed: bytes = reader.decompress(blob, max_length=size + 1)
    except RuntimeError as error:
        raise BadMessage(f"it is not a sound lz4 frame ({error})") from None
    if not reader.eof or len(packed) != size:
        raise BadMessage("its lz4 frame is cut off or states a false size")
    return packed


def _pack_array(array: Array) -> dict[str, Any]:
    return {"dtype": _NAMES[array.dtype], "shape": array.shape, "data": array.ravel().data}


def _unpack_array(mapping: dict[str, Any]) -> Any:
    if mapping.keys() != _ARRAY_KEYS or not isinstance(mapping["data"], bytes):
        return mapping
    if mapping["dtype"] not in _DTYPES:
        raise ValueError(f"unknown dtype {mapping['dtype']!r:.20}")
    if mapping["dtype"] == "bool":  # any byte but 0 or 1 would be a bool that torch misreads
        return np.frombuffer(mapping["data"], np.uint8).astype(bool).reshape(mapping["shape"])
    return np.frombuffer(mapping["data"], _DTYPES[mapping["dtype"]]).reshape(mapping["shape"])


def joined(parts: Sequence[Arrays]) -> Arrays:
    """Arrays with the same names, end to end."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def rows_where(arrays: Arrays, wanted: Array) -> Arrays:
    return {name: array[wanted] for name, array in arrays.items()}
