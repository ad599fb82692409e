"""Finds a checkpoint's config and weight files, in any layout. This does not import torch."""

import glob
import json
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mtmodel.common import hub
from mtmodel.common.errors import InputError, describe, excerpt, listed

VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "*.model")
TOKENIZER_FILES = ["config.json", *VOCABULARIES, "merges.txt", "tokenizer*.json", "*_tokens*.json"]

_CONFIGS = ("config.json", "bert_config.json")
_MODULES, _ADAPTER = "modules.json", "adapter_config.json"
_WEIGHTS = (  # in transformers' order, and then its variants, such as model.fp16.safetensors
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "model.safetensors.index.*.json",
    "model.*.safetensors",
    "pytorch_model.bin.index.*.json",
    "pytorch_model.*.bin",
)
_SHARDS = "*-of-[0-9]*"
_OTHER_WEIGHTS = {
    "TensorFlow": ("tf_model*.h5", "*.ckpt*"),
    "Flax": ("flax_model*.msgpack",),
    "ONNX": ("*.onnx", "onnx/*.onnx"),
    "OpenVINO": ("openvino*.xml", "openvino/*.xml"),
    "GGUF": ("*.gguf",),
}
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user wrote it
    source: str  # that name, or its subfolder with the encoder
    folder: Path  # of a hub's model, it holds only what has been fetched

    def fetch(self, patterns: list[str]) -> list[Path]:
        """The files that match."""
        # With the config, which is there already, as the hub's client warns if nothing matches.
        folder = hub.model_folder(self.source, [*patterns, *_CONFIGS])
        return sorted({file for each in patterns for file in folder.glob(each) if file.is_file()})

    def config(self) -> dict[str, Any] | None:
        """With a `model_type`, which transformers did not write before 2020."""
        file = next(
            (self.folder / each for each in _CONFIGS if (self.folder / each).exists()), None
        )
        if file is None:
            return None
        config: dict[str, Any] = read_json(file, dict)
        return config | {"model_type": config.get("model_type") or self._family(config, file)}

    def require_config(self) -> dict[str, Any]:
        if config := self.config():
            return config
        inner = sorted(str(file.parent) for file in self.folder.glob("*/config.json"))
        self._refuse_adapter()
        raise InputError(
            f"encoder '{self.name}' has no readable config.json. Name a checkpoint as "
            f"transformers' save_pretrained writes it{f', such as {listed(inner)}' * bool(inner)}."
        )

    def weight_files(self) -> list[Path]:
        """Downloads one form only, as most models have several."""
        for pattern in _WEIGHTS:
            found = [file for file in self.fetch([pattern]) if not file.match(_SHARDS)]
            if len(found) > 1:
                raise InputError(
                    f"encoder '{self.name}' has several variants of its weights: "
                    f"{listed([file.name for file in found])}. Name a folder with one of them."
                )
            if found:
                return self._shards(found[0]) if found[0].suffix == ".json" else found
        self._refuse_adapter()
        remedy = "Add its weights, or convert them if they are not PyTorch's."
        for framework, patterns in _OTHER_WEIGHTS.items():
            if any(file for pattern in patterns for file in self.folder.glob(pattern)):
                remedy = f"Its weights are for {framework}: convert them to PyTorch's."
        if any(self.folder.glob(_SHARDS)):
            remedy = "It has shards, so add their model.safetensors.index.json or the like."
        raise InputError(
            f"encoder '{self.name}' has no model.safetensors or pytorch_model.bin. {remedy}"
        )

    def _shards(self, index: Path) -> list[Path]:
        places = read_json(index, dict).get("weight_map")
        names = sorted({*map(str, places.values())}) if isinstance(places, dict) else []
        if not names or not all(map(_is_inside, names)):
            raise InputError(f"{index} is damaged: it must list files beside it. Get it again.")
        self.fetch([*map(glob.escape, names)])
        if missing := [name for name in names if not (self.folder / name).is_file()]:
            raise InputError(
                f"encoder '{self.name}' lacks the shard {listed(missing)}, which {index.name} "
                "lists. Copy or download it again."
            )
        return [self.folder / name for name in names]

    def _family(self, config: dict[str, Any], file: Path) -> str:
        named = str(config.get("architectures")).lower()
        if "dim" in config and "n_heads" in config:
            return "distilbert"
        if "num_hidden_groups" in config:
            return "albert"
        if "'camembert" in named or "'xlmroberta" in named:
            return "camembert" if "'camembert" in named else "xlm-roberta"
        # XLM-R and CamemBERT have the same keys and files, and read them differently.
        if "hidden_size" in config and not any(self.folder.glob("*.model")):
            is_roberta = "'roberta" in named or (self.folder / "merges.txt").exists()
            return "roberta" if is_roberta else "bert"
        raise InputError(
            f"{file} has no model_type, and its keys do not tell the family. Add one, such as "
            '"model_type": "xlm-roberta".'
        )

    def _refuse_adapter(self) -> None:
        if (self.folder / _ADAPTER).exists():
            base = read_json(self.folder / _ADAPTER, dict).get("base_model_name_or_path")
            raise InputError(
                f"encoder '{self.name}' is only an adapter for {excerpt(base, 100)}. Merge the two "
                "with peft's merge_and_unload, and save the result with its tokenizer."
            )


def find_checkpoint(name: str) -> Checkpoint:
    """Fetches its config and tokenizer. sentence-transformers may keep them in a subfolder."""
    root = Checkpoint(name, name, hub.model_folder(name, TOKENIZER_FILES))
    config = root.folder / "config.json"
    if config.exists() and "model_type" in read_json(config, dict):
        return root
    root.fetch([*_CONFIGS, _MODULES, _ADAPTER])
    if not (root.folder / _MODULES).exists():
        return root
    first = next(iter(read_json(root.folder / _MODULES, list)), None)
    first = first if isinstance(first, dict) else {}
    path = first.get("path")
    if not isinstance(path, str) or not _is_inside(path):
        raise InputError(f"{root.folder / _MODULES} is damaged. Get it again.")
    source = str(PurePosixPath(name, path))
    if Path(name).is_dir() and not Path(source).is_dir():
        raise InputError(f"encoder '{name}' lacks the folder {path}, which {_MODULES} lists.")
    module = str(first.get("type")).rpartition(".")[2]
    if not any(part in module.lower() for part in ("transformer", "bert")):
        raise InputError(
            f"encoder '{name}' starts with sentence-transformers' {module}, not with one "
            "transformer. Name a model, or a subfolder of this one, that is a transformer."
        )
    return Checkpoint(name, source, hub.model_folder(source, [*TOKENIZER_FILES, _ADAPTER]))


def read_json(file: Path, kind: type) -> Any:
    require_content(file)
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is damaged ({describe(error)}). Get it again.") from error
    if not isinstance(content, kind):
        raise InputError(f"{file} is damaged: it holds no {kind.__name__}. Get it again.")
    return content


def require_content(file: Path) -> None:
    try:
        with file.open("rb") as stream:
            start = stream.read(len(_LFS_POINTER))
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from error
    if start == _LFS_POINTER:
        raise InputError(f"{file} is only a Git LFS pointer. Run `git lfs pull` in its folder.")


def _is_inside(name: str) -> bool:
    return not Path(name).is_absolute() and ".." not in Path(name).parts
