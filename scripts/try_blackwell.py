#!/usr/bin/env python3
"""For a B200: the self-test, then every kernel on the contest shapes, beside the speed of light.

Further arguments go to `fp4run run`. The status is the first of fp4run's that is not 0.
"""

import sys

from tryout import Columns, Row, try_out

# The contests' speed of light is a B200's at 1.5 GHz: the slower of memory and arithmetic.
PEAK_GBPS, PEAK_TFLOPS = 7680, 6900


def share_of_light(row: Row) -> float:
    return float(max(row["gbps"] / PEAK_GBPS, row["tflops"] / PEAK_TFLOPS))


COLUMNS: Columns = {
    "us": lambda row: row["gemm_us"],
    "light us": lambda row: row["gemm_us"] * share_of_light(row),
    "x light": lambda row: 1 / share_of_light(row),
    "bf16 us": lambda row: row["baseline_us"],
}

if __name__ == "__main__":
    sys.exit(try_out(__doc__, "cuda", "bench-blackwell", COLUMNS, "--kernel", "all"))
