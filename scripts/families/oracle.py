"""What transformers and peft make of a model's folder."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from fixture import Fixture, Floats, Json
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

EXPERT = re.compile(r"\.experts\.\d+\.")

torch.set_num_threads(1)
torch.set_grad_enabled(False)
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def model_class(config: Json, embeds: bool) -> type[transformers.PreTrainedModel]:
    found: type[transformers.PreTrainedModel]
    found = transformers.AutoModel if embeds else getattr(transformers, config["architectures"][0])
    return found


def read_json(path: Path) -> Json:
    content: Json = json.loads(path.read_text())
    return content


def write_folders(fixture: Fixture, work: Path) -> tuple[Path, dict[Path, float]]:
    """Gives the folder of the model, and the folder and scale of each adapter."""
    own = work / fixture.name / "hf"
    fixture.write_folder(own)
    adapters = {own / name: scale for name, scale in fixture.adapters.items()}
    if fixture.base is None:
        return own, adapters
    if "/" in fixture.base:
        wanted = ["*.json", "*.txt", "model.safetensors"]
        return Path(snapshot_download(fixture.base, allow_patterns=wanted)), adapters
    base = work / fixture.name / "base"
    Fixture.read(fixture.base).write_folder(base)
    return base, adapters


def load(folder: Path, embeds: bool) -> transformers.PreTrainedModel:
    model, report = model_class(read_json(folder / "config.json"), embeds).from_pretrained(
        folder,
        dtype=torch.float32,
        # The faster kinds of attention skip the soft cap.
        attn_implementation="eager",
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise ValueError(f"{folder} lacks {report['missing_keys']}")
    return model


def merge(base: Path, adapters: dict[Path, float], out: Path) -> None:
    """Adds updates to the weights. peft cannot reach experts, which transformers now stacks."""
    weights = {name: row.float() for name, row in load_file(base / "model.safetensors").items()}
    for folder, scale in adapters.items():
        settings = read_json(folder / "adapter_config.json")
        halves = load_file(folder / "adapter_model.safetensors")
        for name in filter(lambda name: ".lora_A." in name, halves):
            update = halves[name.replace(".lora_A.", ".lora_B.")] @ halves[name]
            target = name.removeprefix("base_model.model.").replace(".lora_A.", ".")
            weights[target] = (
                weights[target] + scale * settings["lora_alpha"] / settings["r"] * update
            )
    shutil.copy(base / "config.json", out)
    save_file(weights, out / "model.safetensors")


class Oracle:
    def __init__(self, folder: Path, embeds: bool, adapters: dict[Path, float]) -> None:
        self.folder, self.embeds = folder, embeds
        updates = {path: load_file(path / "adapter_model.safetensors") for path in adapters}
        if any(EXPERT.search(name) for tensors in updates.values() for name in tensors):
            with tempfile.TemporaryDirectory() as merged:
                merge(folder, adapters, Path(merged))
                self.model = load(Path(merged), embeds)
        else:
            self.model = load(folder, embeds)
            if adapters:
                self.adapt(adapters)
        self.model.eval()

    def adapt(self, adapters: dict[Path, float]) -> None:
        import peft

        first, *others = adapters
        self.model = peft.PeftModel.from_pretrained(self.model, first, first.name)
        for folder in others:
            self.model.load_adapter(folder, folder.name)
        self.model.base_model.set_adapter([folder.name for folder in adapters])
        for module in self.model.modules():
            if isinstance(module, peft.tuners.lora.LoraLayer):
                for folder, scale in adapters.items():
                    module.set_scale(folder.name, scale)

    def outputs(self, texts: list[list[int]]) -> Floats:
        """A row for each text of an embedding model, and otherwise for each token."""
        rows = []
        for tokens in texts:
            result = self.model(input_ids=torch.tensor([tokens]), use_cache=False)
            rows.append(self.pool(result.last_hidden_state[0]) if self.embeds else result.logits[0])
        return np.asarray(torch.cat(rows).numpy(), dtype=np.float32)

    def pool(self, states: torch.Tensor) -> torch.Tensor:
        """The steps of sentence-transformers that follow the model."""
        modes = read_json(self.folder / "1_Pooling/config.json")
        choices = {"cls_token": states[0], "mean_tokens": states.mean(0), "lasttoken": states[-1]}
        (vector,) = (row for mode, row in choices.items() if modes.get(f"pooling_mode_{mode}"))
        for dense in sorted(self.folder.glob("*_Dense/model.safetensors")):
            vector = load_file(dense)["linear.weight"] @ vector
        return (vector / vector.norm())[None]
