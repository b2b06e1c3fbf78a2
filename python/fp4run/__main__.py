"""Runs a command that needs PyTorch, or else starts the program that came with the package."""

import os
import signal
import sys

from fp4run.study import cli, system


def main() -> None:
    if sys.argv[1:] and sys.argv[1] in cli.COMMANDS:
        sys.exit(cli.main(sys.argv[1], sys.argv[2:]))
    program = system.PACKAGED_PROGRAM
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


if __name__ == "__main__":
    main()
