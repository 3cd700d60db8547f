#!/usr/bin/env python3
"""Estimates how near the Arm inner loops come to each core's peak, with llvm-mca.

Needs llvm-mca and llvm-cxxfilt, and Rust's aarch64-unknown-linux-gnu target. It prints a Markdown
table. A share is the cycles that the loop's dot instructions would take alone, over the cycles that
the whole loop takes with every load hitting the first-level cache.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET = "aarch64-unknown-linux-gnu"
# Each core, and the level of `Neon` that it runs.
CORES = {"cortex-a55": 1, "neoverse-n1": 1, "neoverse-v2": 2}
# Stream kernels are named by their format, and tile kernels by its shape. On Arm the width of a
# code makes no difference to a tile, so the compiler merges shapes that differ only in that.
KERNELS = {
    "Q4_0 and Q8_0 tile": r"add_tiles<.*Neon<{level}>, .*Flat<32, \d+>, 1, 4>",
    "Q4_K tile": r"add_tiles<.*Neon<{level}>, .*Nested<32, \d+, true>, 1, 4>",
    "Q4_0 stream": r"stream::multiply<.*Neon<{level}>, .*Q4_0>",
    "Q4_K stream": r"stream::multiply<.*Neon<{level}>, .*Q4K>",
    "Q8_0 stream": r"stream::multiply<.*Neon<{level}>, .*Q8_0>",
}
DOT = re.compile(r"(sdot|smmla)\b")
ITERATIONS = 100


def llvm_tool(name: str) -> str:
    # The newest comes first, since an older one may not know a core.
    for candidate in [*(f"{name}-{version}" for version in range(24, 16, -1)), name]:
        if shutil.which(candidate):
            return candidate
    sys.exit(f"{name} is not installed")


def run(command: list[str], text: str) -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def compile_assembly() -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "quipu.s"
        cargo = f"cargo rustc --release --no-default-features --target {TARGET} --lib"
        flags = "--crate-type rlib -- -Ccodegen-units=1 -Csymbol-mangling-version=v0"
        command = [*cargo.split(), *flags.split(), f"--emit=asm={path}"]
        subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
        return path.read_text()


def functions(assembly: str) -> dict[str, list[str]]:
    """The labels and instructions of each function, by its readable name."""
    found = re.findall(r"^(_R\S+):\n(.*?)^\.Lfunc_end", assembly, re.MULTILINE | re.DOTALL)
    names = run([llvm_tool("llvm-cxxfilt")], "\n".join(name for name, _ in found)).splitlines()
    bodies = (re.findall(r"^\s*(\.LBB\w+:|[a-z].*)$", body, re.MULTILINE) for _, body in found)
    return dict(zip(names, bodies, strict=True))


def inner_loop(lines: list[str]) -> list[str]:
    """The shortest loop that has dot instructions."""
    labels = {line[:-1]: index for index, line in enumerate(lines) if line.endswith(":")}
    loops = []
    for end, line in enumerate(lines):
        loop = lines[labels.get(line.split()[-1], end) + 1 : end + 1]
        if any(DOT.match(instruction) for instruction in loop):
            loops.append([instruction for instruction in loop if not instruction.endswith(":")])
    return min(loops, key=len)


def cycles(core: str, instructions: list[str]) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = run([llvm_tool("llvm-mca"), *options], "\n".join(instructions))
    return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / ITERATIONS


def estimate(core: str, loop: list[str]) -> str:
    dots = [line.split()[0] for line in loop if DOT.match(line)]
    independent = [f"{dots[0]} v{register}.4s, v30.16b, v31.16b" for register in range(24)]
    peak = cycles(core, independent) / len(independent)
    share = len(dots) * peak / cycles(core, loop)
    stack = sum("[sp" in line for line in loop)
    return f"{share:.0%} of `{dots[0]}`, {stack} stack accesses in {len(loop)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assembly", type=Path, help="read this in place of compiling")
    path: Path | None = parser.parse_args().assembly
    compiled = functions(path.read_text() if path else compile_assembly())
    print(f"| Kernel | {' | '.join(CORES)} |\n|{'---|' * (len(CORES) + 1)}")
    for kernel, pattern in KERNELS.items():
        cells = []
        for core, level in CORES.items():
            wanted = re.compile(pattern.format(level=level))
            matches = [
                lines
                for name, lines in compiled.items()
                if wanted.search(name) and any(DOT.match(line) for line in lines)
            ]
            if not matches:
                sys.exit(f"no function matches {wanted.pattern}")
            cells.append(estimate(core, inner_loop(matches[0])))
        print(f"| {kernel} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
