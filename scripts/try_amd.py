#!/usr/bin/env python3
"""For an MI355X: the self-test, then the six contest shapes beside AITER's published times.

Further arguments go to `fp4run run`. The status is the first of fp4run's that is not 0.
"""

import sys

from tryout import Columns, try_out

# GPU MODE's reference-kernels, amd_202602/mxfp4-mm: microseconds on an MI355X, for one call that
# quantizes the input too.
AITER_US = {
    "4x2880x512": 8.198,
    "16x2112x7168": 20.873,
    "32x4096x512": 9.462,
    "32x2880x512": 9.173,
    "64x7168x2048": 12.738,
    "256x3072x1536": 12.219,
}
COLUMNS: Columns = {
    "product us": lambda row: row["gemm_us"],
    "with input us": lambda row: row["input_and_gemm_us"],
    "AITER us": lambda row: AITER_US[row["layer"]],
}

if __name__ == "__main__":
    sys.exit(try_out(__doc__, "hip", "bench-amd", COLUMNS))
