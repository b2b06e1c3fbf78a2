"""PyTorch modules with 4-bit weights, for inference on the CPU or a GPU.

They queue their kernels on the current stream, and work under CUDA graphs and torch.compile. A
module keeps its own packed copy of the weights, on their device. That is in no state_dict, and
to() does not move it. Bad arguments raise ValueError.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from fp4run._library import ACTIVATIONS
from fp4run._packed import TYPES, Matrix, Packed, Side, operator

__all__ = ["Experts", "Linear"]


def _check(
    name: str,
    tensor: torch.Tensor,
    shape: Sequence[int | str],
    types: Sequence[torch.dtype],
    device: torch.device | None = None,
) -> None:
    """In `shape`, a letter stands for any size."""
    if not isinstance(tensor, torch.Tensor):
        raise ValueError(f"{name} is a {type(tensor).__name__}; give a tensor")
    if tensor.dim() != len(shape) or not all(
        isinstance(wanted, str) or size == wanted
        for size, wanted in zip(tensor.shape, shape, strict=True)
    ):
        wanted = ", ".join(map(str, shape))
        raise ValueError(f"{name} has shape {list(tensor.shape)}; give [{wanted}]")
    if tensor.dtype not in types:
        raise ValueError(f"{name} is {tensor.dtype}; convert it with .to({types[0]})")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, and the weights on {device}; move it")


def _check_weights(name: str, weights: torch.Tensor, shape: Sequence[int | str]) -> None:
    _check(name, weights, shape, [torch.bfloat16])
    if weights.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} is on {weights.device}; move it to the CPU or a GPU")


def _side(
    weights: torch.Tensor, name: str, bias: torch.Tensor | None, rows: slice = slice(None)
) -> Side:
    if bias is not None:
        _check(name, bias, weights.shape[:-1], TYPES, weights.device)
        if not bias.isfinite().all():
            raise ValueError(f"{name} has NaN or Inf; replace them")
        bias = torch.atleast_2d(bias.detach().float()).contiguous()
    return [
        Matrix(values[rows].contiguous(), bias=None if bias is None else bias[g, rows])
        for g, values in enumerate(weights.detach() if weights.dim() == 3 else [weights.detach()])
    ]


def _calibrated(matrix: Matrix, tokens: torch.Tensor | None) -> Matrix:
    if tokens is None:
        return matrix
    leading = tokens.shape[:-1] if isinstance(tokens, torch.Tensor) else ()
    k, device = matrix.shape[1], matrix.values.device
    _check("calibration", tokens, [*leading, k], [torch.bfloat16], device)
    return replace(matrix, calibration=tokens.detach().reshape(math.prod(leading), k).contiguous())


def _text(name: str, value: str | None) -> bytes | None:
    if value is not None and (not isinstance(value, str) or "\0" in value):
        raise ValueError(f"{name} is {value!r}; give a name, such as 'nvfp4'")
    return None if value is None else value.encode()


def _maximum(name: str, value: float | None) -> float:
    if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ValueError(f"{name} is {value!r}; give a finite float above 0, or None")
    return value or 0


class _Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self,
        gemms: Sequence[Sequence[Side]],
        recipe: str,
        inputs: str | None,
        kernel: str | None,
        layer: dict[str, Any],
        top_k: int,
    ) -> None:
        super().__init__()
        names = {"recipe": recipe, "inputs": inputs, "kernel": kernel}
        if str(recipe).lower().endswith("-gptq") and gemms[0][0][0].calibration is None:
            raise ValueError(
                f"recipe {recipe!r} needs the `calibration` that only a Linear takes; "
                "give that, or another recipe"
            )
        self._packed = Packed(gemms, {key: _text(key, name) for key, name in names.items()}, layer)
        self._number, self.device = self._packed.number, self._packed.device
        self.recipe, self.inputs = recipe, inputs
        self.in_features, self.out_features = gemms[0][0][0].shape[1], self._packed.n
        #: The name of each GEMM's kernel.
        self.kernels = self._packed.kernels(top_k)

    def _check_input(self, x: torch.Tensor) -> None:
        leading = x.shape[:-1] if isinstance(x, torch.Tensor) else ()
        _check("x", x, [*leading, self.in_features], [torch.bfloat16], self.device)

    def _run(self, x: torch.Tensor, *routing: torch.Tensor) -> torch.Tensor:
        tokens = math.prod(x.shape[:-1])
        flat = [part.detach().reshape(tokens, part.shape[-1]) for part in (x, *routing)]
        rows, ids, shares = flat if routing else (flat[0], None, None)
        if torch.compiler.is_compiling():
            output = operator(rows, ids, shares, self._number, self.out_features)
        else:  # the dispatcher would take longer than a small layer does
            output = self._packed.run(rows, ids, shares)
        return output.view(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, recipe={self.recipe!r}, inputs={self.inputs!r}, kernels={self.kernels}"


class Linear(_Layer):
    """y = x @ weight.T + bias, for weight [N, K] and x [..., K]. All three are bf16.

    `recipe` quantizes the weight, and also x unless `inputs` names another recipe for that: "none"
    gives W4A16, and "fp8-token" W4A8. `input_amax` is a static maximum for NVFP4's tensor scale.
    `kernel` names a kernel or its family, in place of the fastest. `calibration` is bf16 [..., K]:
    the tokens that a GPTQ recipe fits the weight to.
    """

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor | None = None,
        recipe: str = "nvfp4",
        inputs: str | None = None,
        *,
        input_amax: float | None = None,
        kernel: str | None = None,
        calibration: torch.Tensor | None = None,
    ) -> None:
        _check_weights("weight", weight, "NK")
        layer = {"input_amax": _maximum("input_amax", input_amax)}
        matrix = _calibrated(_side(weight, "bias", bias)[0], calibration)
        super().__init__([[[matrix]]], recipe, inputs, kernel, layer, 0)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self._check_input(x)
        return self._run(x)


class Experts(_Layer):
    """A block of gated MLPs, of which each token takes some.

    gate_up is [E, 2I, H] with each gate's rows first, and down is [E, H, I]. Their biases are
    [E, 2I] and [E, H]. `middle_amax` is as `input_amax`, for what goes into down. The other
    arguments are as Linear's.
    """

    def __init__(
        self,
        gate_up: torch.Tensor,
        down: torch.Tensor,
        recipe: str = "nvfp4",
        inputs: str | None = None,
        *,
        activation: str = "silu",
        gate_up_bias: torch.Tensor | None = None,
        down_bias: torch.Tensor | None = None,
        input_amax: float | None = None,
        middle_amax: float | None = None,
        kernel: str | None = None,
    ) -> None:
        _check_weights("gate_up", gate_up, ["E", "2I", "H"])
        experts, rows, hidden = gate_up.shape
        if experts == 0 or rows % 2:
            raise ValueError(f"gate_up has shape {list(gate_up.shape)}; give [E, 2I, H] with E > 0")
        _check("down", down, [experts, hidden, rows // 2], [torch.bfloat16], gate_up.device)
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; give one of {', '.join(ACTIVATIONS)}")
        halves = slice(rows // 2), slice(rows // 2, rows)
        sides = [_side(gate_up, "gate_up_bias", gate_up_bias, half) for half in halves]
        layer = {
            "activation": ACTIVATIONS.index(activation),
            "input_amax": _maximum("input_amax", input_amax),
            "middle_amax": _maximum("middle_amax", middle_amax),
        }
        gemms = [sides, [_side(down, "down_bias", down_bias)]]
        super().__init__(gemms, recipe, inputs, kernel, layer, 1)

    def forward(
        self, x: torch.Tensor, topk_ids: torch.Tensor, topk_weights: torch.Tensor
    ) -> torch.Tensor:
        """x is [..., H], and the other two [..., k]. A slot whose id is no expert's is not used."""
        self._check_input(x)
        _check("topk_ids", topk_ids, [*x.shape[:-1], "k"], [torch.int32, torch.int64], self.device)
        _check("topk_weights", topk_weights, topk_ids.shape, TYPES[::-1], self.device)
        if topk_ids.shape[-1] == 0:
            raise ValueError("topk_ids has no slots; give each token at least one")
        return self._run(x, topk_ids, topk_weights)
