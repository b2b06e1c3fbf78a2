"""A causal model of transformers, which runs a block at a time.

Its weights stay in their mapped files. Only the block that is running is on the device."""

import contextlib
import functools
import gc
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Set
from pathlib import Path
from typing import Any

import torch

from fp4run.study.checkpoint import Checkpoint
from fp4run.study.loading import checkpoint_folder, find_blocks, load_module
from fp4run.study.system import Progress, StudyError

MOST_PINNED_BYTES = 1 << 28

# Runs a block, given its number and its own forward() with the arguments bound.
Runner = Callable[[int, Callable[[], Any]], Any]
# Has a block, by its number, on the device for a while.
Holder = Callable[[int], contextlib.AbstractContextManager[Any]]


class BlockEnded(Exception):
    """Leaves the model's own loop over its blocks."""


def just_run(index: int, forward: Callable[[], Any]) -> Any:
    return forward()


def counted(runner: Runner, progress: Progress) -> Runner:
    def run(index: int, forward: Callable[[], Any]) -> Any:
        output = runner(index, forward)
        progress.advance()
        return output

    return run


@contextlib.contextmanager
def replaced(pairs: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> Iterator[None]:
    """Gives each parameter or buffer other values for a while."""
    with contextlib.ExitStack() as stack:
        for tensor, values in pairs:
            stack.callback(setattr, tensor, "data", tensor.data)
            tensor.data = values
        yield


def upload(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """All cores copy to pinned memory, which is several times faster than the driver alone."""
    pins = values.device.type != device.type and values.nbytes <= MOST_PINNED_BYTES
    return (values.pin_memory() if pins else values).to(device)


def download(values: torch.Tensor) -> torch.Tensor:
    """PyTorch reuses pinned memory, whereas fresh pages cost more than the copy."""
    if values.is_cpu:
        return values.contiguous()
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values)


def release_memory() -> None:
    """Of models that are no longer used. Each refers to itself, and so outlives its last use."""
    gc.collect()
    torch.cuda.empty_cache()


def tensors_of(module: torch.nn.Module) -> list[torch.Tensor]:
    return list(itertools.chain(module.parameters(), module.buffers()))


def hidden_of(output: Any) -> torch.Tensor:
    """From what a block returns."""
    return output if isinstance(output, torch.Tensor) else output[0]


class Model:
    def __init__(
        self, name: str, dtype: torch.dtype = torch.bfloat16, offload: Path | None = None
    ) -> None:
        """It has bf16 weights, and computes in `dtype`."""
        self.name, self.dtype = name, dtype
        release_memory()
        self.module = load_module(name, offload)
        self.config = self.module.config.get_text_config()
        self.checkpoint = Checkpoint(checkpoint_folder(name))
        self.device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
        self._wrappers = rf"^(model\.|language_model\.|{self.module.base_model_prefix}\.)*"
        path, self.blocks = find_blocks(self.module, name)
        self._prefix = f"{self.key(path)}."
        self._runner: Runner = just_run
        self._holder: Holder = self.holding
        self._known: tuple[int, Any] = (0, None)
        self._last: Any = None
        inside = set(tensors_of(self.blocks))
        for tensor in tensors_of(self.module):
            if tensor not in inside:
                tensor.data = self.on_device(tensor.data)
        for index, block in enumerate(self.blocks):
            block.forward = functools.partial(self._forward_block, index, block.forward)

    def key(self, name: str) -> str:
        """A tensor's name without the wrappers in which checkpoints and loaders differ."""
        return re.sub(self._wrappers, "", name)

    def split(self, name: str) -> tuple[int | None, str]:
        """The number of a tensor's or module's block, if it is in one, and the rest of its key."""
        found = re.fullmatch(rf"{re.escape(self._prefix)}(\d+)\.(.*)", self.key(name))
        inside = found and int(found[1]) < len(self.blocks)
        return (int(found[1]), found[2]) if found and inside else (None, self.key(name))

    def on_device(self, values: torch.Tensor) -> torch.Tensor:
        return upload(values, self.device).to(
            self.dtype if values.dtype == torch.bfloat16 else values.dtype
        )

    def holding(
        self, index: int, without: Set[torch.Tensor] = frozenset()
    ) -> contextlib.AbstractContextManager[None]:
        tensors = [own for own in tensors_of(self.blocks[index]) if own not in without]
        return replaced((tensor, self.on_device(tensor.data)) for tensor in tensors)

    def check_tokens(self, ids: torch.Tensor, context: int) -> None:
        longest = getattr(self.config, "max_position_embeddings", None) or context
        if min(context, len(ids)) > longest:
            raise StudyError(f"{self.name}: it takes {longest} tokens at once; lower --context")
        if int(ids.max()) >= len(self.module.get_input_embeddings().weight):
            raise StudyError(f"{self.name}: it has no token {int(ids.max())}; mend its tokenizer")

    def _forward_block(self, index: int, forward: Any, *arguments: Any, **keywords: Any) -> Any:
        start, output = self._known
        if index >= start:
            with self._holder(index):
                output = self._runner(index, functools.partial(forward, *arguments, **keywords))
        self._last = output
        return output

    def _call(self, ids: torch.Tensor, runner: Runner, known: tuple[int, Any], kept: int) -> Any:
        self._runner, self._known = runner, known
        with torch.no_grad():
            return self.module(input_ids=ids.to(self.device), use_cache=False, logits_to_keep=kept)

    def run(
        self, ids: torch.Tensor, runner: Runner = just_run, holder: Holder | None = None
    ) -> Any:
        """Gives the last block's output."""
        self._holder = holder or self.holding
        self._call(ids, runner, (0, None), 1)
        return self._last

    def step(self, ids: torch.Tensor, index: int, before: Any) -> Any:
        """Gives one block's output, from that of the block before. The caller holds the block."""

        def run(_: int, forward: Callable[[], Any]) -> Any:
            self._last = forward()
            raise BlockEnded

        self._holder = contextlib.nullcontext
        with contextlib.suppress(BlockEnded):
            self._call(ids, run, (index, before), 1)
        return self._last

    def log_probabilities(self, ids: torch.Tensor, output: Any, window: int) -> torch.Tensor:
        """[tokens, vocabulary], for one window of a batch that has been run. A whole batch's would
        take more memory than all else."""
        hidden = hidden_of(output)[window, None]
        own = hidden if isinstance(output, torch.Tensor) else (hidden, *output[1:])
        logits = self._call(ids[window, None], just_run, (len(self.blocks), own), 0).logits
        return logits[0].float().log_softmax(-1)
