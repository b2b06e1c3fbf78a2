"""Writes what goes into a model's layers to HDF5, as the model runs."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import torch

from fp4run.study.system import appearing
from fp4run.study.taps import Block, Tap

CHUNK_VALUES = 1 << 19
TYPES = {"topk_ids": torch.int32, "topk_weights": torch.float32}


def bf16_type() -> Any:
    """A 16-bit float type that h5py reads as float32, and fp4run as it is."""
    made = h5py.h5t.IEEE_F32LE.copy()
    made.set_fields(15, 7, 8, 0, 7)
    made.set_precision(16)
    made.set_size(2)
    return made


def append(group: Any, name: str, values: torch.Tensor) -> None:
    """Adds to a dataset's first dimension."""
    values = values.detach().to("cpu", TYPES.get(name, torch.bfloat16)).contiguous()
    data = (values if name in TYPES else values.view(torch.int16)).numpy()
    stored = h5py.h5t.py_create(data.dtype) if name in TYPES else bf16_type()
    rest = data.shape[1:]
    if name not in group:
        rows = min(max(CHUNK_VALUES // data[0].size, 1), len(data))
        layout = {"maxshape": (None, *rest), "chunks": (rows, *rest)}
        group.create_dataset(name, (0, *rest), h5py.Datatype(stored), **layout)
    dataset = group[name]
    dataset.resize(len(dataset) + len(data), axis=0)
    place = dataset.id.get_space()
    place.select_hyperslab((len(dataset) - len(data), *[0] * len(rest)), data.shape)
    dataset.id.write(h5py.h5s.create_simple(data.shape), place, data, mtype=stored)


class Recorder:
    """Modules that get one tensor in a row, as q, k and v do, share its dataset."""

    def __init__(self, file: Any) -> None:
        self.file = file
        #: While this is set, the inputs of dense layers go to datasets NAME_calibration.
        self.calibrating = False
        self._given: torch.Tensor | None = None
        self._dataset, self._kind = "", ("", False)

    def group(self, block: Block) -> Any:
        group = self.file.require_group(block.group(block.layer))
        group.attrs["module"] = block.name
        return group

    def _keep(self, block: Block, name: str, values: torch.Tensor) -> None:
        block.seen.add(name)
        group = self.group(block)
        name += "_calibration" if self.calibrating and not block.routed else ""
        if values is not self._given or self._kind != (name, block.routed):
            append(group, name, values.flatten(0, -2))
            self._given, self._dataset = values, f"{group.name}/{name}"
            self._kind = name, block.routed
        elif name not in group:
            group[name] = self.file[self._dataset]

    def hook(self, block: Block, tap: Tap) -> Callable[..., None]:
        def record(module: torch.nn.Module, arguments: Any, keywords: Any) -> None:
            given = inspect.signature(module.forward).bind(*arguments, **keywords).args
            for name, values in tap(*given).items():
                self._keep(block, name, values)

        return record


@contextlib.contextmanager
def recording(path: Path, blocks: list[Block]) -> Iterator[Recorder]:
    """HDF5 writes through Python's file, since it may crash on closing once a write of its own has
    failed."""
    with (
        appearing(path) as partial,
        partial.open("w+b") as stream,
        h5py.File(stream, "w", rdcc_nbytes=0) as file,
        contextlib.ExitStack() as hooks,
    ):
        recorder = Recorder(file)
        for block in blocks:
            for module, tap in block.taps.items():
                hook = recorder.hook(block, tap)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        yield recorder
