"""Converts and runs a model with a `quipu` binary, or with llama.cpp."""

import json
import multiprocessing
import os
import runpy
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fixture import CONTEXT, Fixture, Floats


class Failure(Exception):
    """A converter or an engine refused."""


@dataclass
class Files:
    """A model and its adapters with their scales: as folders, or as GGUF."""

    model: Path
    adapters: dict[Path, float]

    def converted(self, folder: Path, maker: str) -> "Files":
        adapters = {folder / f"{maker}-{path.name}.gguf": s for path, s in self.adapters.items()}
        return Files(folder / f"{maker}.gguf", adapters)


def run(command: Sequence[object], given: str = "") -> bytes:
    done = subprocess.run(list(map(str, command)), input=given.encode(), capture_output=True)
    if done.returncode != 0:
        printed = done.stderr.decode(errors="replace").splitlines()
        lines = [line for line in printed if not line.startswith("warning")]
        raise Failure(" ".join(lines[:3]) or f"status {done.returncode}")
    return done.stdout


@dataclass
class Quipu:
    binary: Path

    def convert(self, fixture: Fixture, source: Files, out: Files) -> None:
        command: list[object] = [self.binary, "convert", "--outtype", "f32"]
        run([*command, source.model, "-o", out.model])
        for folder, file in zip(source.adapters, out.adapters, strict=True):
            run([*command, folder, "--base", source.model, "-o", file])

    def outputs(self, fixture: Fixture, files: Files) -> Floats:
        model: list[object] = ["-m", files.model, "-t", 1]
        if fixture.embeds:
            rows = [run([self.binary, "embed", *model, "-p", text]) for text in fixture.texts]
            return np.array([json.loads(row) for row in rows], dtype=np.float32)
        for path, scale in files.adapters.items():
            model += ["--lora-scaled", f"{path}:{scale}"]
        out = files.model.with_suffix(".logits")
        run([self.binary, "logits", *model, "-c", CONTEXT, "-p", fixture.texts[0], "-o", out])
        return np.fromfile(out, dtype="<f4")


class LlamaCpp:
    def __init__(self, tree: Path, libraries: Path, work: Path) -> None:
        self.tree, self.libraries, self.client = tree, libraries, work / "outputs"

    def convert(self, fixture: Fixture, source: Files, out: Files, pre_tokenizer: str) -> None:
        options = ["--sentence-transformers-dense-modules"] if fixture.embeds else []
        self.run_script("convert_hf_to_gguf.py", out.model, [source.model, *options], pre_tokenizer)
        for folder, file in zip(source.adapters, out.adapters, strict=True):
            self.run_script("convert_lora_to_gguf.py", file, [folder, "--base", source.model], "")

    def run_script(self, name: str, out: Path, arguments: list[object], pre_tokenizer: str) -> None:
        """Runs a converter in a copy of this process, where torch is loaded already."""
        log = out.with_suffix(".log")

        def child() -> None:
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            sys.path[:0] = [str(self.tree), str(self.tree / "gguf-py")]
            sys.argv = [name, *map(str, arguments), "--outtype", "f32", "--outfile", str(out)]
            if pre_tokenizer:
                text_model = __import__("conversion.base").base.TextModel
                text_model.get_vocab_base_pre = lambda *_: pre_tokenizer
            runpy.run_path(str(self.tree / name), run_name="__main__")

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
        if process.exitcode != 0:
            out.unlink(missing_ok=True)
            raise Failure(log.read_text().strip().rpartition("\n")[2])

    def outputs(self, fixture: Fixture, files: Files) -> Floats:
        if not self.client.exists():
            headers = [f"-I{self.tree / folder}" for folder in ("include", "ggml/include")]
            link = [f"-L{self.libraries}", f"-Wl,-rpath,{self.libraries}", "-lllama"]
            source = Path(__file__).with_name("outputs.c")
            run(["cc", "-w", source, *headers, *link, "-o", self.client])
        kind = "vector" if fixture.embeds else "logits"
        adapters = [part for pair in files.adapters.items() for part in pair]
        command = [self.client, kind, CONTEXT, files.model, *adapters]
        printed = [run(command, " ".join(map(str, tokens))) for tokens in fixture.tokens]
        rows = np.array([np.frombuffer(row, dtype=np.float32) for row in printed])
        if fixture.embeds:
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return rows
