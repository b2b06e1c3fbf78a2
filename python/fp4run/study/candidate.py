"""A quantized checkpoint, as changes to the model that it was made from.

That model's own code runs, so no loader's faults count, and only one block is ever packed."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from fp4run._packed import Matrix
from fp4run.study import served
from fp4run.study.checkpoint import Checkpoint
from fp4run.study.layers import kind_of
from fp4run.study.model import Model, Runner, just_run, replaced, upload
from fp4run.study.places import EXPERT, EXPERT_ROLES, Place, Places, experts_of, is_same
from fp4run.study.stored import Stored, check_method, read_modules
from fp4run.study.system import StudyError
from fp4run.study.taps import find_activation


@dataclass
class Layer:
    """What a server runs as one product, or as one block of experts."""

    name: str  # as in a job
    weights: int
    packers: dict[torch.nn.Module, Callable[[], served.Forward]]


@dataclass
class Changes:
    """To one block, or to all that is outside the blocks."""

    layers: list[Layer] = field(default_factory=list)
    tensors: list[tuple[Place, torch.Tensor]] = field(default_factory=list)

    @property
    def packed(self) -> set[torch.Tensor]:
        """The model's weights that are not used while these changes hold."""
        modules = [module for layer in self.layers for module in layer.packers]
        named = [pair for module in modules for pair in module.named_parameters()]
        return {tensor for name, tensor in named if not name.endswith("bias")}

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        copies = {place.tensor: place.tensor.data.clone() for place, _ in self.tensors}
        for place, values in self.tensors:
            copies[place.tensor][place.index] = upload(values, place.tensor.device).bfloat16()
        with contextlib.ExitStack() as stack:
            stack.enter_context(replaced(copies.items()))
            for layer in self.layers:
                for module, pack in layer.packers.items():
                    module.forward = pack()
                    stack.callback(delattr, module, "forward")
            yield


class Candidate:
    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self.places = model, Places(model)
        self.checkpoint = Checkpoint(folder)
        check_method(self.checkpoint)
        self._originals = {model.key(name): name for name in model.checkpoint.shards}
        self._names, self._original_names = map(self._by_block, (self.checkpoint, model.checkpoint))
        self._whole: set[int | None] = set()  # the blocks that have been checked
        self.outside = self.changes(None)

    def _by_block(self, checkpoint: Checkpoint) -> dict[int | None, list[str]]:
        names: dict[int | None, list[str]] = {}
        for name in checkpoint.shards:
            names.setdefault(self.model.split(name)[0], []).append(name)
        return names

    def _refuse(self, cause: str) -> StudyError:
        fix = f"name a checkpoint that was made from {self.model.name}"
        return StudyError(f"{self.checkpoint.folder}: {cause}; {fix}")

    def _linear_layers(self, index: int | None, modules: list[Stored]) -> Iterator[Layer]:
        owner = self.model.module if index is None else self.model.blocks[index]
        found = {self.model.key(path): own for path, own in owner.named_modules()}
        kinds: dict[str, list[tuple[Stored, Any]]] = {}
        for own in modules:
            path = self.model.split(own.name)[1]
            module = found.get(path)
            if not isinstance(module, torch.nn.Linear) or module.weight.shape != own.matrix.shape:
                raise self._refuse(f"{own.name} {list(own.matrix.shape)} is no layer of the model")
            name = path if index is None else f"{kind_of(owner, path)}{index}"
            kinds.setdefault(name, []).append((own, module))
        for name, members in kinds.items():
            fused = served.fuse([own for own, _ in members])
            packers = {
                module: functools.partial(served.linear, own, module, self.model.device)
                for own, (_, module) in zip(fused, members, strict=True)
            }
            yield Layer(name, sum(module.weight.numel() for module in packers), dict(packers))

    def _expert_layer(self, index: int, modules: list[Stored]) -> Layer:
        module, found = experts_of(self.model.blocks[index]), {}
        for own in modules:
            expert, leaf = own.name.split(".")[-2:]
            found[int(expert), EXPERT_ROLES.get(leaf)] = own
        count = 0 if module is None else len(module.down_proj)
        stored = {
            role: [found[e, role] for e in range(count) if (e, role) in found]
            for role in ("gate", "up", "down")
        }
        alike = {(own.recipe, own.inputs, own.input_factors, own.rotation) for own in modules}
        if 3 * count != len(modules) or any(len(own) != count for own in stored.values()):
            raise self._refuse(f"block {index} does not have the model's {count} experts, whole")
        if len(alike) > 1 or next(iter(alike))[2:] != (None, None):
            raise self._refuse(f"the experts of block {index} differ in format, or change inputs")
        weights = module.gate_up_proj.numel() + module.down_proj.numel()
        if weights != sum(own.matrix.shape.numel() for own in modules):
            raise self._refuse(f"the experts of block {index} are not of the model's shapes")
        activation = find_activation(self.model.config)
        pack = functools.partial(served.experts, stored, module, activation, self.model.device)
        return Layer(f"moe{index}", weights, {module: pack})

    def _changed_tensor(self, name: str) -> Place | None:
        values, key = self.checkpoint[name], self.model.key(name)
        original, named = self._originals.get(key), self.places.by_key.get(key)
        before = named if original is None else self.model.checkpoint[original]
        if name.endswith((".k_scale", ".v_scale")) or (
            before is not None and is_same(values, before)
        ):
            return None
        place = self.places.find(original) if original else None
        if place is None and named is not None and not self._is_tied(named):
            place = Place(named)
        if place is None or place.tensor[place.index].shape != values.shape:
            raise self._refuse(f"{name} {list(values.shape)} has no place in the model")
        if not values.is_floating_point() or values.element_size() < 2:
            raise self._refuse(f"{name} is {values.dtype}, with no scale that is known")
        return place

    def _is_tied(self, tensor: torch.Tensor) -> bool:
        return sum(own is tensor for own in self.places.by_key.values()) > 1

    def _check_whole(self, index: int | None, changes: Changes) -> None:
        """A tensor that is missing would pass for one that is unchanged."""
        present = set(map(self.model.key, self._names.get(index, [])))
        packed = changes.packed
        for name in self._original_names.get(index, []):
            key = self.model.key(name)
            is_there = key in present or self.places.by_key.get(key) in packed
            place = None if is_there else self.places.find(name)
            if place and place.tensor not in packed and not self._is_tied(place.tensor):
                raise self._refuse(f"it lacks {name}")

    def changes(self, index: int | None) -> Changes:
        modules, plain = read_modules(self.checkpoint, self._names.get(index, []))
        if index is not None:  # Llama 4's stacks are split even if they stay in bf16
            split = [
                n for n in plain if EXPERT.search(n) and self.model.key(n) not in self._originals
            ]
            plain = [name for name in plain if name not in split]
            modules += [
                Stored(
                    name.removesuffix(".weight"), Matrix(self.checkpoint[name].bfloat16()), "none"
                )
                for name in split
            ]
        experts = [own for own in modules if EXPERT.search(own.name)]
        others = [own for own in modules if not EXPERT.search(own.name)]
        changes = Changes(list(self._linear_layers(index, others)))
        if experts and index is not None:
            changes.layers.append(self._expert_layer(index, experts))
        for name in plain:
            if place := self._changed_tensor(name):
                changes.tensors.append((place, self.checkpoint[name]))
        if index not in self._whole:
            self._check_whole(index, changes)
            self._whole.add(index)
        return changes

    @contextlib.contextmanager
    def holding(self, index: int) -> Iterator[None]:
        try:
            changes = self.changes(index)
            with self.model.holding(index, changes.packed), changes.applied():
                yield
        except ValueError as error:
            raise self._refuse(f"block {index}: {error}") from error

    def run(self, ids: torch.Tensor, runner: Runner = just_run) -> Any:
        with self.outside.applied():
            return self.model.run(ids, runner, self.holding)
