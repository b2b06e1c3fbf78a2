"""Reads the quantized modules of a checkpoint, as compressed-tensors, ModelOpt and gpt-oss store
them. docs/checkpoints.md has their names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from fp4run._packed import Matrix
from fp4run.study.checkpoint import Checkpoint
from fp4run.study.system import StudyError

NVFP4_RANGE, FP8_RANGE = 2688, 448
METHODS = ("compressed-tensors", "modelopt", "mxfp4")
ROTATION = re.compile(r"hadamard\d+")  # as `fp4run export` names it
KNOWN_PARTS = re.compile(
    r"weight(_packed|_shape|_scale|_scale_2|_global_scale)?|input(_global)?_scale|[kv]_scale|bias"
    rf"|pre_quant_scale|{ROTATION.pattern}_input\.weight"
)


@dataclass(frozen=True)
class Stored:
    """A linear module, or one matrix of an expert."""

    name: str
    matrix: Matrix
    recipe: str
    inputs: str = "none"
    input_amax: float = 0  # 0 if a run finds its own
    scales_divide: bool = False  # as the checkpoint has its tensor scales
    input_factors: torch.Tensor | None = None  # [k], which the input is multiplied by first
    rotation: torch.Tensor | None = None  # and then this, in blocks

    def with_scales(self, tensor_scale: float, input_amax: float) -> "Stored":
        matrix = replace(self.matrix, tensor_scale=tensor_scale)
        return replace(self, matrix=matrix, input_amax=input_amax)


def check_method(checkpoint: Checkpoint) -> None:
    config = checkpoint.quantization
    method = config.get("quant_method", "modelopt")
    groups = (config.get("transform_config") or {}).get("config_groups", {})
    if method not in METHODS or not all(map(ROTATION.fullmatch, groups)):
        what = "transform_config" if method in METHODS else f"quant_method {method}"
        raise StudyError(
            f"{checkpoint.folder}/config.json: its {what} is not known; name a checkpoint of "
            "`fp4run export`, llm-compressor or ModelOpt in FP4"
        )


def claims(target: str, name: str) -> bool:
    return bool(re.match(target[3:], name)) if target.startswith("re:") else target == name


def input_scheme(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    """From the config's group that names the module, or else that for every Linear."""
    groups = (checkpoint.quantization.get("config_groups") or {}).values()
    named = [g for g in groups if any(claims(own, name) for own in g.get("targets", ()))]
    general = [g for g in groups if "Linear" in g.get("targets", ())]
    group: dict[str, Any] = [*named, *general, {}][0]
    return group.get("input_activations") or {}


def input_recipe(checkpoint: Checkpoint, name: str) -> str:
    scheme = input_scheme(checkpoint, name)
    if not scheme:
        return "none"
    if scheme.get("type") == "float" and scheme.get("num_bits") == 4:
        return "mxfp4" if scheme.get("group_size") == 32 else "nvfp4"
    if scheme.get("type") == "float" and scheme.get("strategy") in (None, "token", "tensor"):
        return "fp8-token" if scheme.get("dynamic") else "fp8"  # as vLLM takes a dynamic scale
    raise StudyError(
        f"{checkpoint.folder}/config.json: the inputs of {name} are in no format of fp4run's; name "
        "a checkpoint with inputs in bf16, FP4, or FP8 by token or tensor"
    )


class Parts:
    """The tensors of one module."""

    def __init__(self, checkpoint: Checkpoint, name: str, parts: list[str]) -> None:
        self.checkpoint, self.name, self.parts = checkpoint, name, parts

    def refuse(self, part: str, cause: str) -> StudyError:
        fix = "name a checkpoint in NVFP4, MXFP4 or FP8 as `fp4run export` or ModelOpt writes it"
        return StudyError(f"{self.checkpoint.folder}: {self.name}.{part} {cause}; {fix}")

    def __getitem__(self, part: str) -> torch.Tensor:
        return self.checkpoint[f"{self.name}.{part}"]

    def scale(self, factor: str, divisor: str) -> float:
        """To multiply by, or 0 if there is none."""
        part = next((own for own in (factor, divisor) if own in self.parts), None)
        if part is None:
            return 0
        value = self[part].float()
        if value.numel() != 1 or not 0 < value.item() < float("inf"):
            raise self.refuse(part, "is not one positive number")
        return float(value if part == factor else 1 / value)

    def fp4_matrix(self) -> tuple[Matrix, str]:
        part = "weight_packed" if "weight_packed" in self.parts else "weight"
        codes, scales = self[part], self["weight_scale"]
        recipe = "nvfp4" if scales.dtype == torch.float8_e4m3fn else "mxfp4"
        code_bytes = {"nvfp4": 8, "mxfp4": 16}[recipe]
        fits = scales.dim() == 2 and codes.shape == (len(scales), scales.shape[1] * code_bytes)
        if codes.dtype != torch.uint8 or scales.element_size() != 1 or not fits:
            raise self.refuse(part, f"is {codes.dtype} {list(codes.shape)}, which is not FP4")
        scale = self.scale("weight_scale_2", "weight_global_scale")
        if recipe == "nvfp4" and not scale:
            raise self.refuse("weight_global_scale", "is missing")
        return Matrix(codes, scales.view(torch.uint8), scale), recipe

    def fp8_matrix(self) -> Matrix:
        values, scales = self["weight"], self["weight_scale"].float().reshape(-1, 1)
        if len(scales) not in (1, len(values)):
            raise self.refuse("weight_scale", "is not for the tensor, nor for each row")
        return Matrix((values.float() * scales).bfloat16())

    def read(self) -> Stored:
        for part in self.parts:
            is_void = part.endswith("zero_point") and not self[part].float().any()
            if not KNOWN_PARTS.fullmatch(part) and not is_void:
                raise self.refuse(part, "is not known, and may change what the weight means")
        is_fp8 = "weight" in self.parts and self["weight"].dtype == torch.float8_e4m3fn
        matrix, recipe = (self.fp8_matrix(), "none") if is_fp8 else self.fp4_matrix()
        inputs = input_recipe(self.checkpoint, self.name)
        scale = self.scale("input_scale", "input_global_scale")
        if scale and inputs == "none" and not self.checkpoint.quantization.get("config_groups"):
            inputs = "fp8" if is_fp8 else recipe  # ModelOpt's older configs have no groups
        amax = scale * {"nvfp4": NVFP4_RANGE, "fp8": FP8_RANGE}.get(inputs, 0)
        factors = self["pre_quant_scale"] if "pre_quant_scale" in self.parts else None
        rotation = next((self[part] for part in self.parts if ROTATION.match(part)), None)
        divides = "weight_global_scale" in self.parts
        return Stored(self.name, matrix, recipe, inputs, amax, divides, factors, rotation)


def read_gpt_oss(checkpoint: Checkpoint, stack: str) -> Iterator[Stored]:
    """Its gate and up alternate."""
    experts, _, leaf = stack.rpartition(".")
    codes, scales = checkpoint[f"{stack}_blocks"].flatten(-2), checkpoint[f"{stack}_scales"]
    halves = {"gate_proj": slice(0, None, 2), "up_proj": slice(1, None, 2)}
    for expert in range(len(codes)):
        for role, rows in (halves if leaf == "gate_up_proj" else {leaf: slice(None)}).items():
            matrix = Matrix(codes[expert, rows], scales[expert, rows])
            yield Stored(f"{experts}.{expert}.{role}", matrix, "mxfp4")


def read_modules(checkpoint: Checkpoint, names: list[str]) -> tuple[list[Stored], list[str]]:
    """Gives the quantized modules among these tensors, and the names of all the other tensors."""
    parts: dict[str, list[str]] = {
        name.removesuffix(".weight_scale"): [] for name in names if name.endswith(".weight_scale")
    }
    stacks = [name.removesuffix("_blocks") for name in names if name.endswith("_proj_blocks")]
    plain = []
    for name in names:
        owners = (name.rsplit(".", depth)[0] for depth in (1, 2))
        owner = next((own for own in owners if own in parts), None)
        if owner and name != f"{owner}.bias":
            parts[owner].append(name.removeprefix(f"{owner}."))
        elif name.rpartition("_")[0] not in stacks or name.endswith("_bias"):
            plain.append(name)
    modules = [Parts(checkpoint, name, own).read() for name, own in parts.items()]
    return modules + [own for stack in stacks for own in read_gpt_oss(checkpoint, stack)], plain
