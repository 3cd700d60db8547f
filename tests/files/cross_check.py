"""Checks Quipu's GGUF file with the `gguf` package, then writes the same contents for Quipu.

Usage: cross_check.py OURS THEIRS_FOLDER. The contents mirror `sample` in python.rs.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import gguf
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFValueType as ValueType

ALIGNMENT = 64
KEYS: list[tuple[str, list[ValueType], Any]] = [
    ("u8", [ValueType.UINT8], 200),
    ("i8", [ValueType.INT8], -100),
    ("u16", [ValueType.UINT16], 60_000),
    ("i16", [ValueType.INT16], -30_000),
    ("u32", [ValueType.UINT32], 4_000_000_000),
    ("i32", [ValueType.INT32], -2_000_000_000),
    ("u64", [ValueType.UINT64], 1 << 63),
    ("i64", [ValueType.INT64], -(1 << 62)),
    ("f32", [ValueType.FLOAT32], 0.25),
    ("f64", [ValueType.FLOAT64], 0.1),
    ("bool", [ValueType.BOOL], True),
    ("string", [ValueType.STRING], "笔记 é"),
    ("strings", [ValueType.ARRAY, ValueType.STRING], ["a", "bc", "📝"]),
    ("numbers", [ValueType.ARRAY, ValueType.INT32], [1, -2, 3]),
]
TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]


def tensor_bytes(name: str) -> np.ndarray:
    """Two planes of three rows of 256 values, as counting bytes."""
    block_len, block_bytes = gguf.GGML_QUANT_SIZES[TensorType[name]]
    row_bytes = 256 // block_len * block_bytes
    return (np.arange(6 * row_bytes) % 251).astype(np.uint8).reshape(2, 3, row_bytes)


def check(path: Path) -> None:
    reader = gguf.GGUFReader(path)
    assert reader.alignment == ALIGNMENT
    for key, types, value in KEYS:
        field = reader.fields[key]
        assert (field.types, field.contents()) == (types, value), key
    assert [tensor.name for tensor in reader.tensors] == TYPES
    for tensor in reader.tensors:
        assert tensor.tensor_type == TensorType[tensor.name]
        assert list(tensor.shape) == [256, 3, 2]
        assert tensor.data.tobytes() == tensor_bytes(tensor.name).tobytes(), tensor.name


def write(path: Path, tensors_per_part: int) -> None:
    writer = gguf.GGUFWriter(path, "sample", split_max_tensors=tensors_per_part)
    if not tensors_per_part:
        # The package would pad later parts to this too, without saying so in them.
        writer.add_custom_alignment(ALIGNMENT)
    for key, types, value in KEYS:
        writer.add_key_value(key, value, *types)
    for name in TYPES:
        writer.add_tensor(name, tensor_bytes(name), raw_dtype=TensorType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    check(Path(sys.argv[1]))
    write(Path(sys.argv[2]) / "whole.gguf", 0)
    write(Path(sys.argv[2]) / "split.gguf", 4)
