"""The committed description of a model or of adapters, and the folder that it stands for.

tests/families/fixture.rs builds the same folder, byte for byte in every tensor.
"""

import json
import math
import re
import shutil
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FIXTURES = Path(__file__).resolve().parents[2] / "tests/families/fixtures"
CONTEXT = 256
SAMPLED_LOGITS = 32

Floats = NDArray[np.float32]
Json = dict[str, Any]


@dataclass
class Fixture:
    name: str
    # A fixture's name, or a repository. Without files of its own, the fixture is that model.
    base: str | None = None
    vocabulary: str | None = None
    embeds: bool = False
    # The scale of the adapter in each subfolder.
    adapters: dict[str, float] = field(default_factory=dict)
    files: Json = field(default_factory=dict)
    # For each safetensors file, lines of "NAMES TYPE SHAPE CENTRE SPREAD".
    tensors: dict[str, list[str]] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    tokens: list[list[int]] = field(default_factory=list)

    @staticmethod
    def read(name: str) -> "Fixture":
        return Fixture(**json.loads((FIXTURES / f"{name}.json").read_text()))

    def save(self, outputs: Floats) -> None:
        """Commits the fixture with its vectors, or with a sample of its logits."""
        (FIXTURES / f"{self.name}.json").write_text(layout(asdict(self)) + "\n")
        kept = outputs if self.embeds else sample(outputs)
        kept.astype("<f2").tofile(FIXTURES / f"{self.name}.f16")

    def write_folder(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        if self.vocabulary:
            shutil.copytree(FIXTURES / "vocabularies" / self.vocabulary, folder)
        for path, content in self.files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(json.dumps(content, indent=2))
        for path, lines in self.tensors.items():
            (folder / path).write_bytes(safetensors(f"{self.name}/{path}", lines))


def sample(logits: Floats) -> Floats:
    """Evenly spaced logits of each token, starting one further along for each."""
    rows, vocabulary = logits.shape
    columns = np.arange(rows)[:, None] + np.arange(SAMPLED_LOGITS) * (vocabulary // SAMPLED_LOGITS)
    return np.take_along_axis(logits, columns % vocabulary, axis=1)


def worst_error(found: Floats, expected: Floats) -> float:
    """The largest relative L2 distance of a row."""
    distances = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    return float(distances.max())


def seeded(key: str, count: int, centre: float, spread: float) -> NDArray[np.uint32]:
    """The bits of uniform floats that BF16 holds exactly: SplitMix64, seeded with FNV-1a."""
    seed = 0xCBF29CE484222325
    for byte in key.encode():
        seed = (seed ^ byte) * 0x100000001B3 % 2**64
    steps = np.arange(1, count + 1, dtype=np.uint64)
    state = np.uint64(seed) + steps * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    unit = (state >> np.uint64(48)).astype(np.float32) / np.float32(32768) - np.float32(1)
    values: Floats = np.float32(centre) + np.float32(spread) * unit
    return values.view(np.uint32) & np.uint32(0xFFFF0000)


def safetensors(key: str, lines: list[str]) -> bytes:
    header, data = {}, bytearray()
    for line in lines:
        names, dtype, sizes, centre, spread = line.split()
        shape = [int(size) for size in sizes.split("x")]
        for name in expand(names):
            bits = seeded(f"{key}/{name}", math.prod(shape), float(centre), float(spread))
            start = len(data)
            data += (bits.astype("<u4") if dtype == "F32" else (bits >> 16).astype("<u2")).tobytes()
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps({"__metadata__": {"format": "pt"}, **header}).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def expand(names: str) -> Iterator[str]:
    """`a.{0-1,3}.b` stands for `a.0.b`, `a.1.b` and `a.3.b`."""
    found = re.fullmatch(r"(.*?)\{(.*?)\}(.*)", names)
    if not found:
        yield names
        return
    before, runs, after = found.groups()
    for run in runs.split(","):
        ends = run.split("-")
        for number in range(int(ends[0]), int(ends[-1]) + 1):
            yield from expand(f"{before}{number}{after}")


def contract(lines: list[str]) -> list[str]:
    """Joins lines that differ only in a number of the name, as `expand` reads them."""
    for _ in ("experts", "layers"):
        groups: dict[tuple[str, str], list[int]] = {}
        for line in lines:
            if found := re.fullmatch(r"(\S*\.)(\d+)(\.\S* .*)", line):
                groups.setdefault((found[1], found[3]), []).append(int(found[2]))
            else:
                groups[line, ""] = []
        lines = [before + braces(numbers) + after for (before, after), numbers in groups.items()]
    return sorted(lines)


def braces(numbers: list[int]) -> str:
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    runs = [str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True)]
    return "{" + ",".join(runs) + "}" if runs else ""


def layout(value: object, depth: int = 1) -> str:
    """JSON with a line for each setting and tensor, but not for each number."""
    flat = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if len(flat) > 80 and isinstance(value, dict):
        items = [f"{json.dumps(key)}: {layout(item, depth + 1)}" for key, item in value.items()]
    elif len(flat) > 80 and isinstance(value, list) and not isinstance(value[0], int | float):
        items = [layout(item, depth + 1) for item in value]
    else:
        return flat
    body = ",\n".join(" " * depth + item for item in items)
    return f"{flat[0]}\n{body}\n{' ' * (depth - 1)}{flat[-1]}"
