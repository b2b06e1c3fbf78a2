"""The tensors of a checkpoint folder, by name."""

import contextlib
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch

from fp4run.study.system import StudyError, appearing, flushing, read_json

INDEX, SINGLE = "model.safetensors.index.json", "model.safetensors"
OTHER_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".h5", ".msgpack")

Edit = Callable[[torch.Tensor], torch.Tensor]


class Checkpoint:
    """Its tensors are mapped, so reading one takes no memory of the process's own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / "config.json").is_file():
            raise StudyError(f"{folder}: it has no config.json; name a checkpoint folder")
        self.config = read_json(folder / "config.json")
        if (folder / INDEX).is_file():
            self.shards: dict[str, str] = read_json(folder / INDEX).get("weight_map", {})
        elif not (folder / SINGLE).exists() and any(folder.glob("pytorch_model*.bin")):
            fix = "load it in transformers, and save it with save_pretrained()"
            raise StudyError(f"{folder}: its weights are not in safetensors; {fix}")
        else:
            self.shards = dict.fromkeys(self._open(SINGLE).keys(), SINGLE)
        self._files = {shard: self._open(shard) for shard in set(self.shards.values())}

    def _open(self, shard: str) -> Any:
        try:
            return safetensors.safe_open(self.folder / shard, "pt")
        except (OSError, safetensors.SafetensorError) as error:
            text = f"{self.folder / shard}: {error}; copy or download the checkpoint again"
            raise StudyError(text) from error

    def __getitem__(self, name: str) -> torch.Tensor:
        with contextlib.suppress(KeyError, safetensors.SafetensorError):
            return self._files[self.shards[name]].get_tensor(name)
        raise StudyError(f"{self.folder}: it lacks {name}; copy or download the checkpoint again")

    @property
    def quantization(self) -> dict[str, Any]:
        nested = self.config.get("text_config") or {}
        return self.config.get("quantization_config") or nested.get("quantization_config") or {}

    def size(self) -> int:
        return sum((self.folder / shard).stat().st_size for shard in self._files)

    def stamp(self) -> dict[str, list[int]]:
        """What changes if the checkpoint does."""
        names = ["config.json", *sorted(self._files)]
        statuses = {name: (self.folder / name).stat() for name in names}
        return {name: [own.st_size, own.st_mtime_ns] for name, own in statuses.items()}

    def copy(self, folder: Path, edits: Mapping[str, Edit]) -> None:
        """An edit keeps its tensor's shape and type."""
        with appearing(folder) as partial:
            partial.mkdir()
            for path in self.folder.iterdir():
                if path.name in self._files:
                    self._copy_shard(path.name, partial / path.name, edits)
                elif path.is_file() and path.suffix not in OTHER_WEIGHTS:
                    shutil.copyfile(path, partial / path.name)

    def _copy_shard(self, shard: str, path: Path, edits: Mapping[str, Edit]) -> None:
        """The format has no gaps between tensors."""
        tensors = self._files[shard]
        with (self.folder / shard).open("rb") as source, flushing(path) as file:
            length = source.read(8)
            file.write(length + source.read(int.from_bytes(length, "little")))
            for name in tensors.offset_keys():
                values = tensors.get_tensor(name)
                if name in edits and self.shards[name] == shard:
                    values = edits[name](values)
                file.write(values.reshape(-1).view(torch.uint8).numpy())
