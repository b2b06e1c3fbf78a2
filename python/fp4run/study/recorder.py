"""Writes what goes into a model's layers to HDF5, as the model runs."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import torch

from fp4run.study.model import download
from fp4run.study.system import StudyError, appearing, flushing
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


def create(group: Any, name: str, stored: Any, shape: tuple[int, ...], rows: int | None) -> None:
    """A dataset whose rows are known is contiguous, which a job reads on many threads."""
    rest = shape[1:]
    chunk = min(max(CHUNK_VALUES // math.prod(rest), 1), shape[0]), *rest
    layout = {} if rows else {"maxshape": (None, *rest), "chunks": chunk}
    group.create_dataset(name, (rows or 0, *rest), h5py.Datatype(stored), **layout)


class Recorder:
    """Modules that get one tensor in a row, as q, k and v do, share its dataset."""

    def __init__(self, file: Any) -> None:
        self.file = file
        #: While this is set, the inputs of dense layers go to datasets NAME_calibration.
        self.calibrating = False
        #: The tokens of the batch that is running, and of all batches by whether they calibrate.
        #: Without the latter, a module may get any number of rows.
        self.tokens = 0
        self.totals: dict[bool, int] | None = None
        self._filled: dict[str, int] = {}
        self._given: torch.Tensor | None = None
        self._dataset, self._kind = "", ("", False)

    def group(self, block: Block) -> Any:
        group = self.file.require_group(block.group(block.layer))
        group.attrs["module"] = block.name
        return group

    def append(self, block: Block, name: str, values: torch.Tensor) -> None:
        values = download(values.detach().to(TYPES.get(name, torch.bfloat16)))
        data = (values if name in TYPES else values.view(torch.int16)).numpy()
        stored = h5py.h5t.py_create(data.dtype) if name in TYPES else bf16_type()
        group = self.group(block)
        if name not in group:
            rows = None
            if self.totals:
                total = sum(self.totals.values()) if block.routed else self.totals[self.calibrating]
                rows = len(data) * total // self.tokens
            create(group, name, stored, data.shape, rows)
        dataset = group[name]
        first = self._filled.get(dataset.name, 0)
        self._filled[dataset.name] = first + len(data)
        if dataset.chunks:
            dataset.resize(first + len(data), axis=0)
        place = dataset.id.get_space()
        place.select_hyperslab((first, *[0] * (data.ndim - 1)), data.shape)
        dataset.id.write(h5py.h5s.create_simple(data.shape), place, data, mtype=stored)

    def check_filled(self) -> None:
        for name, rows in self._filled.items():
            if rows != len(self.file[name]):
                raise StudyError(f"{name} did not get a row for each token; report this model")

    def _keep(self, block: Block, name: str, values: torch.Tensor) -> None:
        block.seen.add(name)
        group = self.group(block)
        name += "_calibration" if self.calibrating and not block.routed else ""
        if values is not self._given or self._kind != (name, block.routed):
            self.append(block, name, values.flatten(0, -2))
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
        flushing(partial) as stream,
        h5py.File(stream, "w", rdcc_nbytes=0) as file,
        contextlib.ExitStack() as hooks,
    ):
        recorder = Recorder(file)
        for block in blocks:
            for module, tap in block.taps.items():
                hook = recorder.hook(block, tap)
                hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        yield recorder
        recorder.check_filled()
