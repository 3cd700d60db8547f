#!/usr/bin/env python3
"""Compare Quipu's speed with llama.cpp and ik_llama.cpp on the same files and cores.

A shared machine's speed drifts from minute to minute, so the engines run in turn, one repetition
each per round, and the figure to trust is the median of the per-round ratios. Build the peers for
the native processor, and run nothing else meanwhile.
"""

from __future__ import annotations

import argparse
import json
import platform
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

OURS = "quipu"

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


@dataclass(frozen=True)
class Engine:
    name: str
    command: tuple[str, ...]
    # ik_llama.cpp has no -d. Its -gp times generation after a prompt, but nothing times a prompt.
    has_depth_flag: bool = True

    def test_flags(self, test: Test) -> list[str] | None:
        """The flags that run `test`, or None if this engine cannot."""
        sizes = ["-p", str(test.prompt), "-n", str(test.generate)]
        if not test.depth:
            return sizes
        if self.has_depth_flag:
            return [*sizes, "-d", str(test.depth)]
        if test.generate:
            return ["-p", "0", "-n", "0", "-gp", f"{test.depth},{test.generate}"]
        return None

    def measure(self, test: Test, threads: int) -> float | None:
        """Tokens per second in one repetition, or None if this engine cannot run `test`."""
        flags = self.test_flags(test)
        if flags is None:
            return None
        command = [*self.command, "-m", test.model, "-t", str(threads), *flags]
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
        return read_speed(self.name, done.stdout)


# For each test and engine, the speed in every round.
Speeds = dict[Test, dict[str, list[float]]]


def read_speed(engine: str, output: str) -> float:
    # A peer may log to standard output around its JSON, so look for the one row.
    decoder = json.JSONDecoder()
    for start in (index for index, char in enumerate(output) if char == "{"):
        try:
            speed = float(decoder.raw_decode(output, start)[0]["avg_ts"])
        except (ValueError, KeyError, TypeError):
            continue
        if speed > 0:
            return speed
    raise BenchError(f"{engine} printed no speed: {output[-200:]!r}")


def run_rounds(engines: list[Engine], tests: list[Test], threads: int, rounds: int) -> Speeds:
    speeds: Speeds = {test: {} for test in tests}
    for round_index in range(rounds):
        # Each round starts with another engine, so that none always follows the same neighbour.
        first = round_index % len(engines)
        for test in tests:
            for engine in engines[first:] + engines[:first]:
                speed = engine.measure(test, threads)
                if speed is None:
                    continue
                speeds[test].setdefault(engine.name, []).append(speed)
                subject = f"{Path(test.model).name} {test.label} {engine.name}"
                print(f"round {round_index + 1}/{rounds}: {subject} {speed:.2f}", file=sys.stderr)
    return speeds


def median_ratio(ours: list[float], theirs: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def table_row(test: Test, speeds: dict[str, list[float]], peers: list[str]) -> list[str]:
    ours = speeds[OURS]
    medians = {name: statistics.median(rounds) for name, rounds in speeds.items()}
    ratios = {name: median_ratio(ours, speeds[name]) for name in peers if name in speeds}
    row = [Path(test.model).name, test.label, f"{medians[OURS]:.1f}"]
    row += [
        f"{medians[name]:.1f} ({ratios[name]:.2f}x)" if name in ratios else "n/a" for name in peers
    ]
    best = max(ratios, key=lambda name: medians[name], default=None)
    return [*row, f"**{ratios[best]:.2f}x** ({best})" if best else "n/a"]


def table(speeds: Speeds, peers: list[str]) -> str:
    head = ["Model", "Test", OURS, *peers, "Ratio to the best peer"]
    rule = ["---", "---"] + ["---:"] * (len(head) - 2)
    rows = [table_row(test, by_engine, peers) for test, by_engine in speeds.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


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
    add("--json", type=Path, metavar="FILE", help="save the speeds of every round")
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
        peers.append(Engine(mode, (binary, *flags), has_depth_flag=option != "--ik"))
    if not peers:
        parser.error("give --llama-cpp, --ik or both")
    return peers


def choose_tests(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[Test]:
    sizes = [(n, 0) for n in args.prompt if n] + [(0, n) for n in args.generate if n]
    if not sizes:
        parser.error("there is nothing to time: -p and -n are both 0")
    for model in args.models:
        if not Path(model).is_file():
            parser.error(f"there is no file {model}")
    return [
        Test(model, prompt, generate, depth)
        for model in dict.fromkeys(args.models)
        for depth in args.depth
        for prompt, generate in sizes
    ]


def main() -> int:
    parser = make_parser()
    args = parser.parse_args()
    peers = choose_peers(parser, args)
    tests = choose_tests(parser, args)
    engines = [Engine(OURS, (args.quipu, "bench")), *peers]
    try:
        speeds = run_rounds(engines, tests, args.threads, args.rounds)
        cpu = cpu_name()
        print(f"{cpu}, {args.threads} threads, {args.rounds} rounds.")
        print("Median tokens per second, with the median ratio of Quipu to that peer.\n")
        print(table(speeds, [peer.name for peer in peers]))
        if args.json:
            results = [{**asdict(test), "speeds": rounds} for test, rounds in speeds.items()]
            raw = {"cpu": cpu, "threads": args.threads, "results": results}
            partial = args.json.with_name(f"{args.json.name}.partial")
            partial.write_text(json.dumps(raw, indent=2) + "\n", encoding="utf-8")
            partial.replace(args.json)
    except (BenchError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
