"""Parses the three commands. runner/commands/flags.c has the same flags, for the program."""

import argparse
import errno
import itertools
import shlex
import signal
from collections.abc import Callable
from pathlib import Path

from fp4run.study.system import FAULT, USAGE, StudyError, say

# The default number, and the least. Of 16, `quantize` keeps 2 aside.
TOKENS = {"capture": (2048, 1), "evaluate": (16384, 2), "quantize": (32768, 16)}
COMMANDS = tuple(TOKENS)
SWITCHES = ("--rank", "--json")
PACKAGES = "torch transformers h5py accelerate"
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text}: give a whole number, {least} or more")
        return int(text)

    return count


def share(text: str) -> float:
    if not 0 <= float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text}: give a share from 0 to below 1, such as 0.1")
    return float(text)


def folder(text: str) -> Path:
    if Path(text).name in ("", ".."):
        raise argparse.ArgumentTypeError(f"{text}: give the name of a new folder")
    return Path(text)


def parser_for(command: str) -> argparse.ArgumentParser:
    tokens, least = TOKENS[command]
    parser = argparse.ArgumentParser(f"fp4run {command}")
    parser.set_defaults(default_tokens=tokens, least_tokens=least)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a checkpoint folder, or a Hugging Face name")
    add("text", metavar="TEXT", type=Path, help="UTF-8 text, or a .jsonl of texts or chats")
    add("--tokens", metavar="N", type=at_least(least), help=f"of TEXT (default: up to {tokens})")
    add("--context", metavar="N", type=at_least(2), default=512, help="in a window (default 512)")
    add("--offload", metavar="FOLDER", type=Path, help="for weights that transformers converts")
    if command == "capture":
        add("name", metavar="NAME", type=Path, help="for NAME.h5 and the job NAME.cfg")
    elif command == "evaluate":
        add("candidates", metavar="CANDIDATE", nargs="+", help="a folder, or RESULT.h5:RECIPE")
        add("--rank", action="store_true", help="also measure the KL that each layer costs alone")
        add("--json", action="store_true", help="print an array with an object for each candidate")
    else:
        add("new", metavar="NEW", type=folder, help="the checkpoint to write")
        add("--format", choices=("nvfp4", "nvfp4a16", "mxfp4"), default="nvfp4")
        add("--spare", metavar="SHARE", type=share, default=0.0, help="of weights to keep in bf16")
        add("--launcher", metavar="COMMAND", type=shlex.split, default=[], help="for the job's run")
    return parser


def warn_of_repeats(words: list[str]) -> None:
    seen: dict[str, str] = {}
    for word, following in itertools.pairwise([*itertools.takewhile("--".__ne__, words), ""]):
        flag, joined, value = word.partition("=")
        if flag in SWITCHES and flag in seen:
            say(f"warning: {flag} is given twice")
        elif flag in seen:
            counts = f"{value if joined else following} counts, and {seen[flag]} has no effect"
            say(f"warning: {flag} is given twice; {counts}")
        if flag.startswith("--"):
            seen[flag] = value if joined else following


def main(command: str, words: list[str]) -> int:
    arguments = parser_for(command).parse_intermixed_args(words)
    warn_of_repeats(words)
    try:
        from fp4run.study import commands  # only now, since PyTorch takes seconds to load

        commands.run(command, arguments)
    except ModuleNotFoundError as error:
        say(f"{command}: Python lacks {error.name}; run `pip install {PACKAGES}`")
        return USAGE
    except StudyError as error:
        say(str(error))
        return error.status
    except OSError as error:
        say(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return FAULT if error.errno in FULL else USAGE
    except MemoryError:
        say("out of memory; give the process more, add --offload, or lower --context")
        return FAULT
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
