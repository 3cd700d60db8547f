"""Dequantizes raw blocks with the `gguf` package.

Usage: dequantize.py FOLDER. Each `TYPE.bin` in the folder becomes `TYPE.f32`.
"""

import sys
from pathlib import Path

import numpy as np

import gguf

# The package cannot read these two: values per block, and the level of each code.
LEVELS = {"Q1_0": (128, [-1, 1]), "Q2_0": (64, [-1, 0, 1, 2])}


def dequantize(name: str, data: np.ndarray) -> np.ndarray:
    if name not in LEVELS:
        return gguf.quants.dequantize(data, gguf.GGMLQuantizationType[name])
    count, levels = LEVELS[name]
    blocks = data.reshape(-1, 18)
    bits = np.unpackbits(blocks[:, 2:], axis=1, bitorder="little").reshape(len(blocks), count, -1)
    codes = bits @ (1 << np.arange(bits.shape[2]))
    return blocks[:, :2].copy().view(np.float16) * np.array(levels, np.float32)[codes]


if __name__ == "__main__":
    np.seterr(all="ignore")
    for path in Path(sys.argv[1]).glob("*.bin"):
        values = dequantize(path.stem, np.fromfile(path, np.uint8))
        values.astype("<f4").tofile(path.with_suffix(".f32"))
