"""fp4run.h through ctypes. FP4RUN_LIBRARY may name another libfp4run.so than the package's own."""

import ctypes
import functools
import os
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

ACTIVATIONS = ("silu", "gelu_tanh", "swiglu_clamped")  # in the order of fp4_activation
UNGROUPED, TOP_K = 0, 2  # of fp4_grouping
EXCEPTIONS = {1: ValueError, 2: MemoryError}  # by fp4_status


class Sized(ctypes.Structure):
    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)


class ContextOptions(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("backend", c_char_p),
        ("device", c_int),
        ("threads", c_int),
        ("tuning", c_char_p),
    ]


class WeightMatrix(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("n", c_int64),
        ("k", c_int64),
        ("values", c_void_p),
        ("stride", c_int64),
        ("codes", c_void_p),
        ("scales", c_void_p),
        ("tensor_scale", c_float),
        ("amax", c_float),
        ("bias", c_void_p),
        ("calibration", c_void_p),
        ("calibration_rows", c_int64),
    ]


class WeightsDesc(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("groups", c_int),
        ("matrices", POINTER(WeightMatrix)),
        ("up", POINTER(WeightMatrix)),
        ("recipe", c_char_p),
        ("inputs", c_char_p),
        ("hadamard", c_int),
        ("shared_scale", c_bool),
        ("extreme_inputs", c_bool),
        ("kernel", c_char_p),
    ]


class LayerDesc(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("weights", c_void_p),
        ("down", c_void_p),
        ("activation", c_int),
        ("output_type", c_int),
        ("max_tokens", c_int64),
        ("grouping", c_int),
        ("top_k", c_int),
        ("group_rows", c_void_p),
        ("input_amax", c_float),
        ("middle_amax", c_float),
        ("input_amaxes", c_void_p),
        ("middle_amaxes", c_void_p),
        ("exchange", c_void_p),
    ]


class LayerArgs(Sized):
    _fields_ = [
        ("size", c_size_t),
        ("tokens", c_int64),
        ("input", c_void_p),
        ("output", c_void_p),
        ("input_stride", c_int64),
        ("output_stride", c_int64),
        ("group_sizes", c_void_p),
        ("topk_ids", c_void_p),
        ("topk_weights", c_void_p),
        ("ids_are_int64", c_bool),
        ("topk_weights_type", c_int),
        ("flags", c_void_p),
    ]


@functools.cache
def library() -> ctypes.CDLL:
    own = Path(__file__).parent / "lib" / "libfp4run.so.0"
    loaded = ctypes.CDLL(os.environ.get("FP4RUN_LIBRARY", str(own)))
    loaded.fp4_layer_workspace_size.restype = c_size_t
    loaded.fp4_layer_kernel.restype = c_char_p
    return loaded


def call(name: str, *arguments: Any) -> None:
    """Calls a function that ends with an fp4_error, and raises what that says."""
    error = ctypes.create_string_buffer(1024)
    status = getattr(library(), name)(*arguments, error)
    if status:
        raise EXCEPTIONS.get(status, RuntimeError)(error.value.decode(errors="replace"))


def create(name: str, *arguments: Any) -> c_void_p:
    """Likewise, for a function that gives a handle."""
    handle = c_void_p()
    call(name, *arguments, ctypes.byref(handle))
    return handle
