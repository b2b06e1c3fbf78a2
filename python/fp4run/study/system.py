"""Messages, files that appear whole, and calls of the fp4run program."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

PACKAGED_PROGRAM = Path(__file__).parents[1] / "bin" / "fp4run"
USAGE, FAULT = 2, 3  # exit statuses, as the program's


class StudyError(Exception):
    """Its text names the cause and the fix."""

    def __init__(self, text: str, status: int = USAGE) -> None:
        super().__init__(text)
        self.status = status


def say(text: str) -> None:
    print(f"fp4run: {text}", file=sys.stderr, flush=True)


class Progress:
    """Counts on standard error, in whole lines, since that is often a batch job's log."""

    SECONDS_BETWEEN = 10

    def __init__(self, label: str, total: int) -> None:
        self.label, self.total, self.done = label, total, 0
        self.start = self.said = time.monotonic()

    def advance(self) -> None:
        self.done += 1
        now = time.monotonic()
        if self.done == self.total or now - self.said >= self.SECONDS_BETWEEN:
            say(f"{self.label}: {self.done} of {self.total}, {now - self.start:.0f} s")
            self.said = now


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def appearing(path: Path) -> Iterator[Path]:
    """Gives another name to write a file or a folder under. It gets its own once it is on disk."""
    partial = path.with_name(f"{path.name}.fp4run-partial")
    try:
        remove(partial)
        yield partial
        for written in [*partial.glob("*"), partial]:
            sync(written)
        partial.rename(path)
        sync(path.parent)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        text = f"{path}: cannot write it: {cause}; make room, or choose another folder"
        raise StudyError(text, FAULT) from error
    finally:
        remove(partial)


@contextlib.contextmanager
def flushing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a large new file, which goes to the disk as it is written, and not only afterwards."""
    written = threading.Event()

    def flush(descriptor: int) -> None:
        while not written.wait(0.05):
            os.fdatasync(descriptor)

    with path.open("w+b") as file, ThreadPoolExecutor(1) as thread:
        flushed = thread.submit(flush, file.fileno())
        try:
            yield file
        finally:
            written.set()
        flushed.result()


def write_text(path: Path, text: str) -> None:
    with appearing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="surrogateescape")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise StudyError(f"{path}: it is not JSON: {error}; repair or remove it") from error


def check_can_write_in(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise StudyError(f"cannot write in folder {folder}; create it, or choose another")


def check_can_create(path: Path) -> None:
    if os.path.lexists(path):
        raise StudyError(f"{path}: it exists; remove it, or choose another name")
    check_can_write_in(path.parent)


def find_program() -> str:
    """The program names itself in FP4RUN_PROGRAM when it hands a command over."""
    given = os.environ.get("FP4RUN_PROGRAM")
    found = shutil.which(given or PACKAGED_PROGRAM) or shutil.which("fp4run")
    if not found:
        raise StudyError("there is no fp4run program; put it on the PATH")
    return found


def call_program(*arguments: str | Path, program: str | None = None) -> tuple[str, str]:
    """Gives its output and its messages. If it fails, those messages are the error."""
    command = [program or find_program(), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode == 0:
        return done.stdout, done.stderr
    said = done.stderr.strip().removeprefix("fp4run: ")
    status = done.returncode if done.returncode > 0 else FAULT
    raise StudyError(said or f"{command[0]} ended with status {done.returncode}", status)


def run_job(job: Path, launcher: Sequence[str]) -> None:
    """Its progress goes to standard error as it happens, and its table nowhere."""
    command = [*launcher, find_program(), "run", "--", str(job)]
    status = subprocess.run(command, stdout=subprocess.DEVNULL).returncode
    if status != 0:
        text = f"{job}: its run ended with status {status}; the same command goes on from here"
        raise StudyError(text, status if status > 0 else FAULT)
