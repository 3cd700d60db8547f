#!/usr/bin/env python3
"""Compares Quipu and llama.cpp with transformers on every fixture, each on both converters' files.

The table gives the worst relative L2 error of a token's logits or a text's vector.
It needs a C compiler, torch, transformers, peft, sentencepiece and protobuf.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from engines import Failure, Files, LlamaCpp, Quipu
from fixture import Fixture, worst_error
from oracle import Oracle, write_folders
from recipes import NAMES, RECIPES
from vocabularies import VOCABULARIES

LIMIT = 0.01
COLUMNS = ["Quipu, our file", "Quipu, their file", "llama.cpp, our file", "llama.cpp, their file"]
THEIR_ENGINE, THEIR_FILE = COLUMNS[2:], COLUMNS[1::2]

# Where llama.cpp departs from transformers: the columns that it spoils, and why.
DEPARTURES = {
    "phi3-window": (THEIR_ENGINE, "it turns Phi-3's window off"),
    "deepseek2-groups": (THEIR_ENGINE, "it ranks every group by its best two experts, as V3 does"),
    "lora-stabilised": (THEIR_FILE, "its converter ignores use_rslora"),
    "lora-delta-rule": (COLUMNS[3:], "its converter merges the tensors that its adapter names"),
    "lora-latent": (COLUMNS[1:], "it cannot convert or apply updates to the latent projections"),
}


def pre_tokenizer(fixture: Fixture) -> str:
    recipe = RECIPES.get(fixture.base or fixture.name)
    return VOCABULARIES[recipe.vocabulary].pre_tokenizer if recipe else ""


def check(fixture: Fixture, quipu: Quipu, peer: LlamaCpp, work: Path) -> list[float | Failure]:
    source = Files(*write_folders(fixture, work))
    folder = work / fixture.name
    folder.mkdir(exist_ok=True)
    expected = Oracle(source.model, fixture.embeds, source.adapters).outputs(fixture.tokens)
    expected.tofile(folder / "expected.f32")
    ours, theirs = (source.converted(folder, maker) for maker in ("quipu", "llama"))

    refusals = {}
    try:
        quipu.convert(fixture, source, ours)
    except Failure as failure:
        refusals[ours.model] = failure
    try:
        peer.convert(fixture, source, theirs, pre_tokenizer(fixture))
    except Failure as failure:
        refusals[theirs.model] = failure

    def error(engine: Quipu | LlamaCpp, files: Files) -> float | Failure:
        if files.model in refusals:
            return Failure(f"not converted: {refusals[files.model]}")
        try:
            found = engine.outputs(fixture, files)
        except Failure as failure:
            return failure
        if found.size != expected.size:
            return Failure(f"{found.size} values in place of {expected.size}")
        return worst_error(found.reshape(expected.shape), expected)

    return [error(engine, files) for engine in (quipu, peer) for files in (ours, theirs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_cpp", type=Path, help="llama.cpp's source tree")
    parser.add_argument("quipu", type=Path, help="the quipu binary")
    parser.add_argument("names", nargs="*", default=NAMES, help="fixtures to check (default: all)")
    parser.add_argument("--libraries", type=Path, help="libllama's folder (default: build/bin)")
    parser.add_argument("--keep", type=Path, help="a folder to leave every file in")
    args = parser.parse_args()

    faults, notes = [], {}
    print(f"| Fixture | {' | '.join(COLUMNS)} |\n{'|---' * (1 + len(COLUMNS))}|", flush=True)
    with tempfile.TemporaryDirectory() as temporary:
        work = (args.keep or Path(temporary)).resolve()
        libraries = (args.libraries or args.llama_cpp / "build/bin").resolve()
        peer = LlamaCpp(args.llama_cpp.resolve(), libraries, Path(temporary))
        for name in args.names:
            results = check(Fixture.read(name), Quipu(args.quipu.resolve()), peer, work)
            cells = ["failed" if isinstance(r, Failure) else f"{r:.2%}" for r in results]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
            excused, reason = DEPARTURES.get(name, ([], ""))
            for column, result in zip(COLUMNS, results, strict=True):
                if isinstance(result, float) and result <= LIMIT:
                    continue
                if column in excused:
                    notes[name] = f"llama.cpp departs on {name}: {reason}."
                else:
                    faults.append(f"{name}: {column}: {result}")
    print("", *notes.values(), sep="\n")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
