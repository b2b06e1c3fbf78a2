"""Results with chosen figures, for the tests of `fp4run report`."""

import json
import math

import h5py
import numpy as np

GEMM = 'op = "gemm"; input = "random:64x256"; weight = "random:128x256";'
OLD_TIMES = {"gemm_us": 8.0, "gemm_p5_us": 7.0, "gemm_p95_us": 9.0, "baseline_us": 24.0}
TIMES = OLD_TIMES | {"layer_us": 12.0, "layer_p5_us": 11.0, "layer_p95_us": 13.0, "launches": 3}
HOSTILE = [
    "<img src=x onerror=\"document.title='hit'\">",
    "<!--<script>",
    "=1+1",
    "+SUM(A1)",
    "-2",
    "@data@",
    "a,b;\"c\" 'd' &amp; \\u003c %s",
    "__proto__",
    "\u202eright to left \U0001f600\u2028",
    "W" * 255,
]


def table_of(rows):
    """A compound array. What a row leaves out is absent."""
    kinds = {name: type(value) for row in rows for name, value in row.items()}
    types, absent = {str: "S512", int: "<i8", float: "<f8"}, {str: "", int: -1, float: math.nan}
    values = [[row.get(name, absent[kind]) for name, kind in kinds.items()] for row in rows]
    values = [tuple(v.encode() if isinstance(v, str) else v for v in row) for row in values]
    return np.array(values, [(name, types[kind]) for name, kind in kinds.items()])


def write_result(folder, rows, groups=None):
    """A result with chosen figures. Readers find fields by name, so it needs only those."""
    usual = {"layer": "a", "recipe": "nvfp4", "op": "gemm", "status": "done"}
    with h5py.File(folder.out, "w") as file:
        file.attrs["format_version"] = 1
        file["results"] = table_of([usual | row for row in rows])
        for name, experts in (groups or {}).items():
            file[f"groups/{name}"] = table_of(experts)


def report(folder, *flags, **options):
    return folder.call("report", "out.h5", *flags, **options)


def as_json(folder, *flags):
    return json.loads(report(folder, "--json", *flags).stdout)


def write_study(cpu):
    write_result(
        cpu,
        [
            {"layer": "ffn10", "sqnr_db": 17.0, "gemm_us": 5.0, "cosine": 0.75},
            {"layer": "ffn10", "recipe": "mxfp4", "sqnr_db": -3.5, "gemm_us": 4.0},
            {"layer": "ffn9", "sqnr_db": 12.0, "gemm_us": 9.0, "cosine": 0.5},
            {"layer": "ffn9", "recipe": "mxfp4", "status": "failed", "error": "x is damaged"},
            {"layer": "head[0]", "sqnr_db": math.inf, "gemm_us": 5.0},
            {"layer": "head[0]", "recipe": "mxfp4", "status": "pending"},
        ],
    )
    return cpu
