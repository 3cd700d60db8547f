#!/usr/bin/env python3
"""Writes tests/families/fixtures from the recipes, and proves that each feature shows in them.

It needs torch, transformers, peft, sentencepiece and protobuf.
"""

import argparse
import copy
import json
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
import transformers
from fixture import FIXTURES, Fixture, Floats, Json, contract, sample, worst_error
from oracle import EXPERT, Oracle, model_class, write_folders
from recipes import ADAPTED, NAMES, REAL_EMBEDDERS, RECIPES, Lora, Recipe
from safetensors.torch import load_file
from vocabularies import PASSAGE, VOCABULARIES, encode

# More than two pages of the cache.
TOKENS = 140
# The least that a feature must move the output, where the tests allow 1%.
VISIBLE = 0.03
# The least relative gap between the scores of a chosen expert and of one that is passed over.
ROUTING_MARGIN = 0.01
# Towers see no text, nothing reads the pooler, and a softmax cancels a bias on BERT's keys.
IDLE = re.compile(r"vision|visual|multi_modal|pooler|key\.bias")


def usual_draw(name: str, initial: torch.Tensor) -> tuple[float, float]:
    """A centre and spread that keep values near 1, and attention far from even."""
    if initial.dim() == 1:
        # A norm starts at 1, or at 0 where the model adds the 1 itself.
        return float(initial.mean().round()), 0.5
    if "embed" in name:
        return 0.0, 1.0
    gain = 2 if re.search(r"q_proj|query", name) else 1
    return 0.0, round(gain * math.sqrt(3 / initial.shape[-1]), 3)


def tensor_line(name: str, dtype: str, tensor: torch.Tensor, draw: tuple[float, float]) -> str:
    return f"{name} {dtype} {'x'.join(map(str, tensor.shape))} {draw[0]:g} {draw[1]:g}"


def describe_model(name: str, recipe: Recipe, work: Path) -> Fixture:
    embeds = bool(recipe.modules)
    files = {"config.json": recipe.config, **recipe.modules}
    fixture = Fixture(name, vocabulary=recipe.vocabulary, embeds=embeds, files=files)

    # Saving gives the names on disk, which differ from those of the modules.
    blank = work / "blank"
    fixture.write_folder(blank)
    kind = model_class(recipe.config, embeds)
    config = transformers.AutoConfig.from_pretrained(blank)
    (kind.from_config if embeds else kind)(config).save_pretrained(blank)
    lines = []
    dtype = "F32" if recipe.config["torch_dtype"] == "float32" else "BF16"
    for key, initial in load_file(blank / "model.safetensors").items():
        chosen = [draw for pattern, draw in recipe.draws.items() if re.search(pattern, key)]
        lines.append(tensor_line(key, dtype, initial, [usual_draw(key, initial), *chosen][-1]))
    lines += [f"{key} {dtype} {shape} 0 1" for key, shape in recipe.unused.items()]
    fixture.tensors["model.safetensors"] = contract(lines)
    for path, dense in recipe.modules.items():
        if "Dense" in path:
            line = f"linear.weight F32 {dense['out_features']}x{dense['in_features']} 0 0.2"
            fixture.tensors[path.replace("config.json", "model.safetensors")] = [line]
    return fixture


def adapter_shapes(folder: Path, settings: Json) -> dict[str, torch.Tensor]:
    """Blank tensors with the names that peft saves."""
    import peft

    # Adapters for experts date from when transformers gave each expert modules of its own.
    shapes = {}
    for name, weight in load_file(folder / "model.safetensors").items():
        module = name.removesuffix(".weight")
        if EXPERT.search(module) and module.endswith(tuple(settings["target_modules"])):
            rank, (outputs, inputs) = settings["r"], weight.shape
            shapes[f"base_model.model.{module}.lora_A.weight"] = torch.empty(rank, inputs)
            shapes[f"base_model.model.{module}.lora_B.weight"] = torch.empty(outputs, rank)
    if shapes:
        return shapes
    model = peft.get_peft_model(Oracle(folder, False, {}).model, peft.LoraConfig(**settings))
    return dict(peft.get_peft_model_state_dict(model, save_embedding_layers=False))


def describe_adapters(name: str, base: str, adapters: list[Lora], work: Path) -> Fixture:
    fixture = Fixture(name, base=base)
    folder, _ = write_folders(fixture, work)
    for index, lora in enumerate(adapters):
        settings = {"r": 8, "lora_alpha": 16, "target_modules": lora.targets, **lora.settings}
        lines = []
        for key, tensor in adapter_shapes(folder, settings).items():
            gain = lora.strength if key.endswith(("B", "B.weight")) else 1
            inputs = 1 if key.endswith("embedding_A") else tensor.shape[1]
            lines.append(tensor_line(key, "F32", tensor, (0, round(gain * (3 / inputs) ** 0.5, 3))))
        part = f"adapter{index}"
        fixture.adapters[part] = lora.scale
        fixture.tensors[f"{part}/adapter_model.safetensors"] = contract(lines)
        fixture.files[f"{part}/adapter_config.json"] = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": base,
            **settings,
        }
    return fixture


def routing_margin(oracle: Oracle, tokens: list[int]) -> float:
    margins, topk = [math.inf], torch.topk

    def watched(scores: torch.Tensor, k: int, **options: object) -> object:
        # The best scores within a group are only summed, so a tie there changes nothing.
        if scores.dim() == 2:
            ranked = scores.sort(descending=True).values
            margins.append(float((1 - ranked[:, k] / ranked[:, k - 1]).min()))
        return topk(scores, k, **options)

    with mock.patch.object(torch, "topk", watched):
        oracle.outputs([tokens])
    return min(margins)


def choose_texts(oracle: Oracle) -> list[str]:
    """The passage's words, less any that would bring a router near a tie."""
    routes = routing_margin(oracle, [0]) < math.inf
    words: list[str] = []
    for word in PASSAGE.split() * 3:
        tokens = encode(oracle.folder, " ".join([*words, word]))
        if routes and routing_margin(oracle, tokens) < ROUTING_MARGIN:
            continue
        words.append(word)
        if len(tokens) >= TOKENS:
            break
    else:
        raise ValueError("too few words keep the routers away from ties")
    parts = [words]
    if oracle.embeds:
        parts += [words[1:2], words[2:6], words[5:25], words[9:17], words[20:22]]
    return [" ".join(part) for part in parts]


def ablated(fixture: Fixture, oracle: Oracle, work: Path) -> Iterator[tuple[str, Floats]]:
    """The outputs with each adapter, setting and kind of vector taken away in turn."""
    for part in fixture.adapters:
        lessened = copy.deepcopy(fixture)
        lessened.adapters[part] = 0.0
        folder, adapters = write_folders(lessened, work)
        yield part, Oracle(folder, False, adapters).outputs(fixture.tokens)
    if fixture.base:
        return
    for change in RECIPES[fixture.name].ablations:
        changed = copy.deepcopy(fixture)
        config = changed.files["config.json"]
        config.get("text_config", config).update(copy.deepcopy(change))
        changed.write_folder(work / "changed")
        outputs = Oracle(work / "changed", fixture.embeds, {}).outputs(fixture.tokens)
        yield json.dumps(change), outputs
    kinds: dict[str, list[torch.Tensor]] = {}
    for name, tensor in oracle.model.state_dict().items():
        if tensor.dim() == 1 and not IDLE.search(name):
            kinds.setdefault(re.sub(r"\.\d+\.", ".N.", name), []).append(tensor)
    for name, tensors in kinds.items():
        kept = [tensor.clone() for tensor in tensors]
        for tensor in tensors:
            tensor.fill_(tensor.mean() if len(tensor) > 1 else 1)
        yield name, oracle.outputs(fixture.tokens)
        for tensor, values in zip(tensors, kept, strict=True):
            tensor.copy_(values)


def make(name: str, work: Path) -> bool:
    if name in RECIPES:
        fixture = describe_model(name, RECIPES[name], work)
    elif name in ADAPTED:
        fixture = describe_adapters(name, *ADAPTED[name], work)
    else:
        fixture = Fixture(name, base=REAL_EMBEDDERS[name], embeds=True)
    folder, adapters = write_folders(fixture, work)
    oracle = Oracle(folder, fixture.embeds, adapters)
    fixture.texts = choose_texts(oracle)
    fixture.tokens = [encode(folder, text) for text in fixture.texts]
    outputs = oracle.outputs(fixture.tokens)
    fixture.save(outputs)

    def effect(other: Floats) -> float:
        if fixture.embeds:
            return worst_error(other, outputs)
        return worst_error(sample(other), sample(outputs))

    effects = sorted((effect(other), what) for what, other in ablated(fixture, oracle, work))
    for size, what in effects[:1] + [pair for pair in effects[1:] if pair[0] < VISIBLE]:
        print(f"{name}: {'only ' if size < VISIBLE else 'at least '}{size:.1%}, from {what}")
    return all(size >= VISIBLE for size, _ in effects)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="fixtures to write (default: all)")
    names = parser.parse_args().names
    for name in {RECIPES[name].vocabulary for name in names if name in RECIPES}:
        folder = FIXTURES / "vocabularies" / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        VOCABULARIES[name].write(folder)
    with tempfile.TemporaryDirectory() as work:
        faint = [name for name in names if not make(name, Path(work))]
    if faint:
        sys.exit(f"a feature is too faint in {', '.join(faint)}")


if __name__ == "__main__":
    main()
