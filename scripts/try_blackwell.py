#!/usr/bin/env python3
"""fp4run-try for a B200, without the tuning and the report."""

import sys

from tryout import NVIDIA, time_only

if __name__ == "__main__":
    sys.exit(time_only(__doc__, NVIDIA, "--kernel", "all"))
