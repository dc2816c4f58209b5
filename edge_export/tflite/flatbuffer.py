"""The bytes of a .tflite file: the flatbuffer's tables, then its buffers, streamed so that none is copied whole."""

from collections.abc import Sequence
from typing import BinaryIO

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edge_export.io import progress
from edge_export.io.weights import iterate_chunks

# A flatbuffer is limited to 2 GB. The margin is for the tables, whose size depends on the buffers' encoding.
_MAX_INLINE_BYTES = (1 << 31) - (1 << 27)
# The schema requires 16 bytes. Large buffers are aligned to a cache line.
_SMALL_ALIGNMENT, _LARGE_ALIGNMENT = 16, 64
_MAX_SMALL_BYTES = 1 << 10
_LENGTH_BYTES = 4


class _Buffer:
    """A Buffer table whose data follows all the tables. Its offset is patched once their size is known.

    An inline buffer is an ordinary flatbuffer vector, which every reader understands. Any other has a file offset.
    """

    def __init__(self, array: np.ndarray, is_inline: bool) -> None:
        self.array, self.is_inline = array, is_inline
        self.field_from_end = 0

    def Pack(self, builder: flatbuffers.Builder) -> int:  # The schema's object API calls this.
        schema.BufferStart(builder)
        if self.is_inline:
            builder.PrependUint32Slot(0, 1, 0)
        else:
            schema.BufferAddSize(builder, self.array.nbytes)
            schema.BufferAddOffset(builder, 1)
        self.field_from_end = builder.Offset()
        return schema.BufferEnd(builder)

    def assign_offset(self, tables: bytearray, end: int) -> int:
        """Patch `tables` to point to the first aligned offset after `end`, and return that offset."""
        alignment = _SMALL_ALIGNMENT if self.array.nbytes <= _MAX_SMALL_BYTES else _LARGE_ALIGNMENT
        start = -(-(end + _LENGTH_BYTES) // alignment) * alignment
        field = len(tables) - self.field_from_end
        pointer, width = (start - _LENGTH_BYTES - field, 4) if self.is_inline else (start, 8)
        tables[field : field + width] = pointer.to_bytes(width, "little")
        return start


def write_container(
    model: schema.ModelT, arrays: Sequence[np.ndarray], metadata: dict[str, bytes], file: BinaryIO
) -> None:
    """Write a `ModelT` in which buffer `n + 1` refers to `arrays[n]`."""
    total_bytes = sum(array.nbytes + _LARGE_ALIGNMENT for array in arrays)
    can_inline_all = total_bytes <= _MAX_INLINE_BYTES
    if not can_inline_all:
        metadata = metadata | {"buffer_location": b"outside flatbuffers"}
    buffers = [_Buffer(array, can_inline_all or array.nbytes <= _MAX_SMALL_BYTES) for array in arrays]
    model.metadata = [schema.MetadataT(name, len(arrays) + 1 + index) for index, name in enumerate(metadata)]
    buffers += [_Buffer(np.frombuffer(contents, np.uint8), True) for contents in metadata.values()]
    model.buffers = [schema.BufferT(), *buffers]
    builder = flatbuffers.Builder(1 << 16)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    tables = builder.Output()
    buffers.sort(key=lambda buffer: not buffer.is_inline)
    starts, end = [], len(tables)
    for buffer in buffers:
        starts.append(buffer.assign_offset(tables, end))
        end = starts[-1] + buffer.array.nbytes
    written_bytes = file.write(tables)
    for start, buffer in zip(starts, buffers):
        length = buffer.array.nbytes if buffer.is_inline else 0
        written_bytes += file.write(length.to_bytes(_LENGTH_BYTES, "little").rjust(start - written_bytes, b"\0"))
        for chunk in iterate_chunks(buffer.array):
            written_bytes += file.write(chunk)
            progress.update_progress("Writing", written_bytes / end)
    file.write(bytes(_LARGE_ALIGNMENT))  # XNNPACK's kernels read a few bytes past the end of a tensor.
