#!/usr/bin/env python3
"""fp4run-try for an MI355X, without the tuning and the report."""

import sys

from tryout import AMD, time_only

if __name__ == "__main__":
    sys.exit(time_only(__doc__, AMD))
