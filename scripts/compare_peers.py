#!/usr/bin/env python3
"""Compare Quipu's speed with llama.cpp and ik_llama.cpp on the same files and cores.

A shared machine's speed drifts from minute to minute, so the engines run in turn, one repetition
each per round, and the figure to trust is the median of the per-round ratios. Build the peers for
the native processor, and run nothing else meanwhile.

With --screen, only the first round runs every peer mode. In each cell, later rounds run the modes
that came within 15% of that cell's best peer, and any that --keep names.
"""

from __future__ import annotations

import argparse
import json
import platform
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

OURS = "quipu"
SCREEN_MARGIN = 0.15

# Our JSON field: its column, and the scale and format of its values.
CEILINGS = {
    "read_ceiling": ("Peak GB/s", 1e-9, ".1f"),
    "read_share": ("Read share", 1, ".0%"),
    "int8_ceiling": ("Peak GOP/s", 1e-9, ".0f"),
    "int8_share": ("Int8 share", 1, ".0%"),
}

# Mode: the option that gives its binary, and the flags that select it.
PEER_MODES: dict[str, tuple[str, tuple[str, ...]]] = {
    "llama.cpp": ("--llama-cpp", ()),
    "llama.cpp-no-repack": ("--llama-cpp", ("--repack", "0")),
    "ik": ("--ik", ()),
    "ik-rtr": ("--ik", ("-rtr", "1")),
}


class BenchError(Exception):
    """An engine gave no usable result."""


@dataclass(frozen=True)
class Test:
    """A prompt or a generation, never both, after `depth` untimed tokens."""

    model: str
    prompt: int
    generate: int
    depth: int

    @property
    def label(self) -> str:
        name = f"pp{self.prompt}" if self.prompt else f"tg{self.generate}"
        return f"{name} @ d{self.depth}" if self.depth else name


@dataclass
class Cell:
    """A test's figures, round by round."""

    test: Test
    speeds: dict[str, list[float]] = field(default_factory=dict)
    ceilings: dict[str, list[float]] = field(default_factory=dict)
    screened_out: list[str] = field(default_factory=list)

    def add(self, engine: str, row: dict[str, Any]) -> None:
        self.speeds.setdefault(engine, []).append(row["avg_ts"])
        if engine == OURS:
            for key in CEILINGS:
                self.ceilings.setdefault(key, []).append(row[key])

    def screen(self, keep: list[str]) -> None:
        first = {name: rounds[0] for name, rounds in self.speeds.items() if name != OURS}
        floor = (1 - SCREEN_MARGIN) * max(first.values(), default=0)
        self.screened_out = [name for name in first if first[name] < floor and name not in keep]


@dataclass(frozen=True)
class Engine:
    name: str
    command: tuple[str, ...]
    # ik_llama.cpp has no -d. Its -gp times generation after a prompt, but nothing times a prompt
    # there: as the difference of two long prompts, it would carry ten times their noise.
    is_ik: bool = False

    def can_run(self, test: Test) -> bool:
        return not (self.is_ik and test.depth and test.prompt)

    def test_flags(self, tests: list[Test], warm_up_prompts: bool) -> list[str]:
        """The flags that run `tests`, which share a model and a depth."""
        depth = tests[0].depth
        if self.is_ik and depth:
            pairs = [word for test in tests for word in ("-gp", f"{depth},{test.generate}")]
            return ["-p", "0", "-n", "0", *pairs]
        prompts = ",".join(str(test.prompt) for test in tests if test.prompt)
        generations = ",".join(str(test.generate) for test in tests if test.generate)
        flags = ["-p", prompts or "0", "-n", generations or "0"]
        if depth:
            flags += ["-d", str(depth)]
        if prompts and not warm_up_prompts:
            flags += ["-w", "0"] if self.is_ik else ["--no-warmup"]
        return flags

    def measure(self, tests: list[Test], args: argparse.Namespace) -> list[dict[str, Any]]:
        """The JSON row of one repetition of each test. One process fills their depth once."""
        command = [*self.command, "-m", tests[0].model, "-t", str(args.threads)]
        command += self.test_flags(tests, not args.no_warmup)
        if args.ubatch:
            command += ["-ub", str(args.ubatch)]
        command += ["-ngl", "0", "-r", "1", "-o", "json"]
        try:
            done = subprocess.run(
                command, capture_output=True, encoding="utf-8", errors="replace", check=False
            )
        except OSError as error:
            raise BenchError(f"cannot run {self.name}: {error}") from error
        if done.returncode != 0:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise BenchError(f"{self.name} exited with {done.returncode}: {last_line}")
        rows = read_rows(done.stdout)
        sizes = [(t.depth if self.is_ik and t.depth else t.prompt, t.generate) for t in tests]
        for test, size in zip(tests, sizes, strict=True):
            if size not in rows:
                tail = done.stdout[-200:]
                raise BenchError(f"{self.name} printed no speed for {test.label}: {tail!r}")
        return [rows[size] for size in sizes]


def read_rows(output: str) -> dict[tuple[int, int], dict[str, Any]]:
    """The results in `output`, by the lengths of their prompt and generation."""
    # A peer may log to standard output around its JSON, so look for the rows.
    decoder = json.JSONDecoder()
    rows = {}
    for start in (index for index, char in enumerate(output) if char == "{"):
        try:
            row = decoder.raw_decode(output, start)[0]
            if row["avg_ts"] > 0:
                rows[row["n_prompt"], row["n_gen"]] = row
        except (ValueError, KeyError, TypeError):
            continue
    return rows


def run_rounds(engines: list[Engine], cells: list[Cell], args: argparse.Namespace) -> None:
    """Fills `cells`, which share a model and a depth."""
    for index in range(args.rounds):
        # Each round starts with another engine, so that none always has the same place.
        first = index % len(engines)
        for engine in engines[first:] + engines[:first]:
            due = [c for c in cells if engine.can_run(c.test) and engine.name not in c.screened_out]
            rows = engine.measure([cell.test for cell in due], args) if due else []
            for cell, row in zip(due, rows, strict=True):
                cell.add(engine.name, row)
                subject = f"{Path(cell.test.model).name} {cell.test.label} {engine.name}"
                progress = f"round {index + 1}/{args.rounds}: {subject} {row['avg_ts']:.2f}"
                print(progress, file=sys.stderr)
        if args.screen and index == 0:
            for cell in cells:
                cell.screen(args.keep)


def median_ratio(ours: list[float], theirs: list[float]) -> float:
    # A mode that was screened out has only the first round.
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=False))


def table_row(cell: Cell, peers: list[str]) -> list[str]:
    speeds = cell.speeds
    medians = {name: statistics.median(rounds) for name, rounds in speeds.items()}
    ratios = {name: median_ratio(speeds[OURS], speeds[name]) for name in peers if name in speeds}
    row = [Path(cell.test.model).name, cell.test.label, f"{medians[OURS]:.1f}"]
    for name in peers:
        mark = " [1]" if name in cell.screened_out else ""
        row.append(f"{medians[name]:.1f} ({ratios[name]:.2f}x){mark}" if name in ratios else "n/a")
    finalists = [name for name in ratios if name not in cell.screened_out]
    best = max(finalists, key=lambda name: medians[name], default=None)
    row.append(f"**{ratios[best]:.2f}x** ({best})" if best else "n/a")
    for key, (_, scale, form) in CEILINGS.items():
        row.append(format(scale * statistics.median(cell.ceilings[key]), form))
    return row


def print_row(row: list[str]) -> None:
    print(f"| {' | '.join(row)} |", flush=True)


def print_head(cpu: str, peers: list[str], args: argparse.Namespace) -> None:
    settings = [cpu, f"{args.threads} threads", f"{args.rounds} rounds"]
    if args.ubatch:
        settings.append(f"passes of {args.ubatch} tokens")
    if args.no_warmup:
        settings.append("no warm-up for prompts")
    print(f"{', '.join(settings)}.")
    print("Median tokens per second, with the median ratio of Quipu to that peer.")
    print("The peaks are the machine's, measured in each round, and the shares are Quipu's.")
    if args.screen:
        print(f"[1] Screened out: over {SCREEN_MARGIN:.0%} behind the cell's best peer", end=" ")
        print("in the first round, and not run again.")
    print()
    head = ["Model", "Test", OURS, *peers, "Ratio to the best peer"]
    head += [column for column, _, _ in CEILINGS.values()]
    print_row(head)
    print_row(["---", "---"] + ["---:"] * (len(head) - 2))


def save(path: Path, cpu: str, cells: list[Cell], args: argparse.Namespace) -> None:
    raw: dict[str, Any] = {"cpu": cpu}
    for key in ("threads", "rounds", "ubatch", "no_warmup", "screen", "keep"):
        raw[key] = getattr(args, key)
    raw["results"] = [{**figures.pop("test"), **figures} for figures in map(asdict, cells)]
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(raw, indent=2) + "\n", encoding="utf-8")
    partial.replace(path)


def cpu_name() -> str:
    for command in (["lscpu"], ["sysctl", "machdep.cpu.brand_string"]):
        try:
            output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        except OSError:
            continue
        for line in output.splitlines():
            key, _, value = line.partition(":")
            if key.strip() in ("Model name", "machdep.cpu.brand_string"):
                return value.strip()
    return platform.processor() or platform.machine()


def counts(text: str) -> list[int]:
    values = [int(item) for item in text.split(",")]
    if min(values) < 0:
        raise ValueError(text)
    return list(dict.fromkeys(values))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="GGUF files")
    add("--quipu", default="target/release/quipu", metavar="PATH", help="default: %(default)s")
    add("--llama-cpp", metavar="PATH", help="llama.cpp's llama-bench")
    add("--ik", metavar="PATH", help="ik_llama.cpp's llama-bench")
    add("--modes", metavar="LIST", help=f"run only these peer modes: {','.join(PEER_MODES)}")
    add("-t", "--threads", type=positive, required=True, metavar="N")
    add("-p", "--prompt", type=counts, default="512", metavar="LIST", help="default: 512")
    add("-n", "--generate", type=counts, default="64", metavar="LIST", help="default: 64")
    add("-d", "--depth", type=counts, default="0", metavar="LIST", help="default: 0")
    add("-r", "--rounds", type=positive, default=5, metavar="N", help="default: 5")
    add("-ub", "--ubatch", type=positive, metavar="N", help="tokens in a pass, for every engine")
    add("--no-warmup", action="store_true", help="no engine warms up before a prompt")
    add("--screen", action="store_true", help="drop slow peer modes after the first round")
    add("--keep", action="append", default=[], metavar="MODE", help="never screen this mode out")
    add("--json", type=Path, metavar="FILE", help="save every round's figures, after each model")
    return parser


def choose_peers(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Engine]:
    binaries: dict[str, str | None] = {"--llama-cpp": args.llama_cpp, "--ik": args.ik}
    available = [mode for mode, (option, _) in PEER_MODES.items() if binaries[option]]
    peers = []
    for mode in dict.fromkeys(args.modes.split(",") if args.modes else available):
        if mode not in PEER_MODES:
            parser.error(f"unknown mode '{mode}'; the modes are {', '.join(PEER_MODES)}")
        option, flags = PEER_MODES[mode]
        binary = binaries[option]
        if not binary:
            parser.error(f"the mode {mode} needs {option}")
        peers.append(Engine(mode, (binary, *flags), is_ik=option == "--ik"))
    if not peers:
        parser.error("give --llama-cpp, --ik or both")
    for mode in args.keep:
        if mode not in (peer.name for peer in peers):
            parser.error(f"--keep names '{mode}', which is not a mode of this run")
    return peers


def choose_cells(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[list[Cell]]:
    """The cells of each model at each depth."""
    sizes = [(n, 0) for n in args.prompt if n] + [(0, n) for n in args.generate if n]
    if not sizes:
        parser.error("there is nothing to time: -p and -n are both 0")
    for model in args.models:
        if not Path(model).is_file():
            parser.error(f"there is no file {model}")
    return [
        [Cell(Test(model, prompt, generate, depth)) for prompt, generate in sizes]
        for model in dict.fromkeys(args.models)
        for depth in args.depth
    ]


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    peers = choose_peers(parser, args)
    groups = choose_cells(parser, args)
    if args.json and (args.json.is_dir() or not args.json.parent.is_dir()):
        parser.error(f"cannot write {args.json}")
    engines = [Engine(OURS, (args.quipu, "bench", "--ceilings")), *peers]
    names = [peer.name for peer in peers]
    cpu = cpu_name()
    finished: list[Cell] = []
    try:
        print_head(cpu, names, args)
        for cells in groups:
            run_rounds(engines, cells, args)
            finished += cells
            for cell in cells:
                print_row(table_row(cell, names))
            if args.json:
                save(args.json, cpu, finished, args)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
