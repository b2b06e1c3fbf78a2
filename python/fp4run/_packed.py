"""Packed weights on a PyTorch device, and the operator that runs them."""

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Sequence
from ctypes import byref, c_void_p
from dataclasses import dataclass
from typing import Any

import torch

from fp4run import _library as c

TYPES = (torch.bfloat16, torch.float16, torch.float32)  # in the order of fp4_type


def address(tensor: torch.Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


@dataclass(frozen=True)
class Matrix:
    """As fp4_weight_matrix. Its tensors are contiguous."""

    values: torch.Tensor  # bf16 [n, k], or with `scales` the codes
    scales: torch.Tensor | None = None
    tensor_scale: float = 0
    bias: torch.Tensor | None = None  # fp32
    calibration: torch.Tensor | None = None

    @property
    def shape(self) -> torch.Size:
        n, width = self.values.shape
        return torch.Size((n, width if self.scales is None else 2 * width))

    def describe(self) -> c.WeightMatrix:
        n, k = self.shape
        return c.WeightMatrix(
            n=n,
            k=k,
            **{"values" if self.scales is None else "codes": self.values.data_ptr()},
            scales=address(self.scales),
            tensor_scale=self.tensor_scale,
            bias=address(self.bias),
            calibration=address(self.calibration),
            calibration_rows=0 if self.calibration is None else len(self.calibration),
        )


Side = Sequence[Matrix]  # one for each group


def describe(side: Side) -> Any:
    return (c.WeightMatrix * len(side))(*(matrix.describe() for matrix in side))


@functools.cache
def context_of(device: torch.device) -> c_void_p:
    backend = "hip" if device.type == "cuda" and torch.version.hip else device.type
    options = c.ContextOptions(
        backend=backend.encode(),
        device=device.index or 0,
        threads=torch.get_num_threads(),
        tuning=os.environb.get(b"FP4RUN_TUNING") or None,
    )
    return c.create("fp4_context_create", byref(options))


def current_stream(device: torch.device) -> c_void_p:
    return c_void_p(None if device.type == "cpu" else torch.cuda.current_stream(device).cuda_stream)


def capacity_for(tokens: int) -> int:
    """Up to a quarter more, so that few layers serve all numbers of tokens."""
    step = 1 << max(tokens.bit_length() - 3, 0)
    return -(-tokens // step) * step


def destroy(layers: dict[Any, c_void_p], weights: list[c_void_p]) -> None:
    for layer in layers.values():
        c.library().fp4_layer_destroy(layer)
    for handle in weights:
        c.library().fp4_weights_destroy(handle)


class Packed:
    """The weights of one or two GEMMs, with a layer for each size that has been run."""

    by_number: "weakref.WeakValueDictionary[int, Packed]" = weakref.WeakValueDictionary()
    numbers = itertools.count()

    def __init__(
        self, gemms: Sequence[Sequence[Side]], packing: dict[str, Any], layer: dict[str, Any]
    ) -> None:
        """Each GEMM has one side, or a gate and an up. The two dicts have fields of fp4run.h."""
        self.device = gemms[0][0][0].values.device
        self.n = gemms[-1][0][0].shape[0]
        self.layer_fields = layer
        self.weights: list[c_void_p] = []
        self.layers: dict[tuple[int, int], c_void_p] = {}
        self.lock = threading.Lock()
        # At exit the device's runtime may be gone already.
        weakref.finalize(self, destroy, self.layers, self.weights).atexit = False
        for first, *up in gemms:
            desc = c.WeightsDesc(
                groups=len(first),
                matrices=describe(first),
                up=describe(up[0]) if up else None,
                **packing,
            )
            stream = current_stream(self.device)
            self.weights.append(
                c.create("fp4_weights_pack", context_of(self.device), byref(desc), stream)
            )
        self.number = next(self.numbers)
        self.by_number[self.number] = self

    def __deepcopy__(self, memo: Any) -> "Packed":
        return self  # they never change

    def __reduce__(self) -> str:
        raise TypeError("packed weights cannot be pickled; save those that they were made from")

    def layer_for(self, tokens: int, top_k: int) -> c_void_p:
        key = capacity_for(tokens), top_k
        with self.lock:
            if key not in self.layers:
                desc = c.LayerDesc(
                    weights=self.weights[0],
                    down=self.weights[1] if len(self.weights) > 1 else None,
                    max_tokens=key[0],
                    grouping=c.TOP_K if top_k else c.UNGROUPED,
                    top_k=top_k,
                    **self.layer_fields,
                )
                self.layers[key] = c.create(
                    "fp4_layer_create", context_of(self.device), byref(desc)
                )
            return self.layers[key]

    def kernels(self, top_k: int) -> tuple[str, ...]:
        layer = self.layer_for(1, top_k)
        names = (c.library().fp4_layer_kernel(layer, i) for i in range(len(self.weights)))
        return tuple(name.decode() for name in names)

    def run(
        self, x: torch.Tensor, ids: torch.Tensor | None, shares: torch.Tensor | None
    ) -> torch.Tensor:
        """x is [tokens, k]."""
        tokens, k = x.shape
        if x.stride(1) != 1 or x.stride(0) < k:
            x = x.contiguous()
        output = x.new_empty(tokens, self.n)
        args = c.LayerArgs(
            tokens=tokens,
            input=x.data_ptr(),
            output=output.data_ptr(),
            input_stride=x.stride(0) if tokens > 1 else k,
        )
        if ids is not None and shares is not None:
            ids, shares = ids.contiguous(), shares.contiguous()
            args.topk_ids, args.ids_are_int64 = ids.data_ptr(), ids.dtype == torch.int64
            args.topk_weights, args.topk_weights_type = shares.data_ptr(), TYPES.index(shares.dtype)
        layer = self.layer_for(tokens, 0 if ids is None else ids.shape[1])
        workspace = x.new_empty(c.library().fp4_layer_workspace_size(layer), dtype=torch.uint8)
        room = c_void_p(workspace.data_ptr())
        c.call("fp4_layer_run", layer, byref(args), room, current_stream(self.device))
        return output


def run_by_number(
    x: torch.Tensor, ids: torch.Tensor | None, shares: torch.Tensor | None, number: int, n: int
) -> torch.Tensor:
    return Packed.by_number[number].run(x, ids, shares)


# torch.compile cannot look into ctypes, and takes an operator as it is.
operator = torch.library.custom_op("fp4run::run", run_by_number, mutates_args=())
operator.register_fake(lambda x, ids, shares, number, n: x.new_empty(x.shape[0], n))
