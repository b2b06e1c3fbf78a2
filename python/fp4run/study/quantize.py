"""`fp4run quantize`: a whole study. Each step leaves a file, and is skipped if that is there."""

import contextlib
import dataclasses
import fcntl
import filecmp
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from fp4run.study import page
from fp4run.study.candidate import Candidate
from fp4run.study.capture import capture, family_blocks
from fp4run.study.checkpoint import Checkpoint
from fp4run.study.evaluate import SMOOTHED, evaluate
from fp4run.study.model import Model, release_memory
from fp4run.study.ranking import Cost, choose_spared, rank
from fp4run.study.smoothing import smooth
from fp4run.study.system import (
    StudyError,
    call_program,
    check_can_create,
    read_json,
    remove,
    run_job,
    say,
    write_json,
    write_text,
)
from fp4run.study.text import batches

RECIPES = {
    "nvfp4": 'base = "nvfp4-gptq"; input_amax = "calibrated";',
    "nvfp4a16": 'base = "nvfp4-gptq"; inputs = "none";',
    "mxfp4": 'base = "mxfp4-gptq";',
}
SMOOTHING_TOKENS = 8192
RANKING_TOKENS = 512, 2048  # where the ranking is only shown, and where layers are spared by it


@dataclasses.dataclass
class Study:
    model: str
    ids: torch.Tensor
    context: int
    new: Path
    format: str
    spare: float
    launcher: Sequence[str]
    offload: Path | None

    def __post_init__(self) -> None:
        self.folder = self.new.with_name(f"{self.new.name}-study")
        self.smoothed, self.job = self.folder / SMOOTHED, self.folder / "job.cfg"
        self.tensors, self.result = self.folder / "activations.h5", self.folder / "job-result.h5"
        # As the runner splits the tokens of experts, so that nothing is fitted to the others.
        fitted = len(self.ids) * 7 // 8
        self.calibration, self.held_out = self.ids[:fitted], self.ids[fitted:]

    def load(self, name: str | Path, dtype: torch.dtype = torch.bfloat16) -> Model:
        return Model(str(name), dtype, self.offload)

    def sample(self, tokens: int) -> list[torch.Tensor]:
        """Whole windows, from all over the calibration."""
        count = max(len(self.calibration) // self.context, 1)
        windows = self.calibration[: count * self.context].view(count, -1)
        wanted = min(max(tokens // self.context, 1), count)
        return batches(windows[torch.arange(wanted) * count // wanted].flatten(), self.context)

    @contextlib.contextmanager
    def opened(self, source: Checkpoint) -> Iterator[None]:
        """Makes the folder, or checks that what is in it is this study's."""
        settings = {
            "the model's files": source.stamp(),
            "the tokens": hashlib.sha256(self.ids.numpy().tobytes()).hexdigest(),
            "--context": self.context,
            "--format": self.format,
        }
        record = self.folder / "study.json"
        self.folder.mkdir(exist_ok=True)
        with (self.folder / "study.lock").open("w") as lock:
            self._lock(lock)
            if not record.exists():
                write_json(record, settings)
            earlier = read_json(record)
            if changed := [name for name, own in settings.items() if earlier.get(name) != own]:
                raise StudyError(
                    f"{self.folder}: it has a study that differs in {' and '.join(changed)}; "
                    "remove it, or choose another name"
                )
            yield

    def _lock(self, file: Any) -> None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StudyError(f"{self.folder}: another run is using it; wait for that") from None
        except OSError as error:
            say(f"warning: {self.folder} cannot be locked: {error.strerror}; start no second run")

    def check_names(self) -> None:
        """A checkpoint may be there only if this study has come as far as exporting one."""
        chosen = self.folder / "chosen.json"
        if not (chosen.exists() and read_json(chosen)["spare"] == self.spare):
            check_can_create(self.new)
        if any(own.name != "study.lock" for own in self.folder.glob("*")) and not any(
            self.folder.glob("study.json*")
        ):
            raise StudyError(f"{self.folder}: it is not a study; move it, or choose another name")

    def smooth(self, model: Model) -> None:
        def note(folds: Any) -> None:
            write_json(self.folder / "smoothing.json", folds)
            for name, blocks in folds["skipped"].items():
                say(f"smoothing skips {name} in {len(blocks)} blocks, where it would not be exact")

        smooth(model, self.sample(SMOOTHING_TOKENS)[0], self.smoothed, note)

    def _set_recipe(self, job: str) -> str:
        recipe = f'recipes = ( {{ name = "{self.format}"; {RECIPES[self.format]} }} );'
        job = re.sub(r"^(# Every layer runs.*\n#.*\n)?recipes = .*", recipe, job, flags=re.M)
        unscaled = self.format == "mxfp4"
        return re.sub(r"^shared_scale = .*\n", "", job, flags=re.M) if unscaled else job

    def capture(self) -> None:
        calibration, rest = (
            batches(own, self.context) for own in (self.calibration, self.held_out)
        )
        remove(self.job)
        model = self.load(self.smoothed)
        capture(model, rest, self.tensors, self.job, calibration, self._set_recipe)

    def report(self, *flags: str) -> list[dict[str, Any]]:
        return list(json.loads(call_program("report", "--json", *flags, "--", self.result)[0]))

    def unloadable(self, rows: list[dict[str, Any]], kind: str) -> list[str]:
        """The layers that no loader takes in this format."""
        block = 32 if self.format == "mxfp4" else 16
        return [
            row["layer"]
            for row in rows
            if row["k"] % block
            or (row["op"] == "mlp" and row["n"] % block)
            or (kind == "gpt_oss" and row["op"] != "mlp")
        ]

    def export(self, folder: Path, spared: Sequence[str]) -> str:
        flags = [f"--recipe={name}=none" for name in spared]
        operands = self.result, self.smoothed, folder
        return call_program("export", f"--recipe={self.format}", *flags, "--", *operands)[1]

    def check_exported(self, spared: Sequence[str]) -> None:
        """Another checkpoint may have been put in the place of the one that was exported."""
        again = self.folder / "again"
        remove(again)
        self.export(again, spared)
        names = list(Checkpoint(again).stamp())
        same = filecmp.cmpfiles(again, self.new, names, shallow=False)[0]
        remove(again)
        if same != names:
            raise StudyError(f"{self.new}: it exists, and is not this study's; move it away")

    def costs(self, unspared: Path) -> list[Cost]:
        tokens = RANKING_TOKENS[self.spare > 0]
        path = self.folder / f"costs-{tokens}.json"
        if not path.exists():
            model = self.load(self.smoothed, torch.float32)
            costs = rank(model, self.sample(tokens), Candidate(model, unspared))
            write_json(path, [dataclasses.asdict(cost) for cost in costs])
        return [Cost(**cost) for cost in read_json(path)]

    def measure(self, folders: Sequence[Path]) -> list[dict[str, Any]]:
        model = self.load(self.model)
        candidates = [Candidate(model, folder) for folder in folders]
        measured = evaluate(model, batches(self.held_out, self.context), candidates)
        return [
            {"bytes": candidate.checkpoint.size(), **figures}
            for candidate, figures in zip(candidates, measured, strict=True)
        ]

    def choose(self, unspared: Path, left: list[str]) -> list[str]:
        remove(unspared)
        self.export(unspared, left)
        return [cost.layer for cost in choose_spared(self.costs(unspared), self.spare)]

    def finish(self, source: Checkpoint) -> dict[str, Any]:
        """From the result to the checkpoint and its page."""
        unspared, rows = self.folder / "unspared", self.report()
        left = self.unloadable(rows, source.config["model_type"])
        spared = self.choose(unspared, left) if self.spare else []
        write_json(self.folder / "chosen.json", {"spare": self.spare, "bf16": left + spared})
        if left:
            say(f"{len(left)} layers stay in bf16, since loaders do not take them in {self.format}")
        if self.spare and not spared:
            say(f"no layer is small enough for --spare {self.spare}; raise that to spare any")
        if self.new.exists():
            self.check_exported(left + spared)
        else:
            sys.stderr.write(self.export(self.new, left + spared))
        costs = self.costs(unspared if self.spare else self.new)
        measured = self.measure([unspared, self.new] if spared else [self.new])
        remove(unspared)
        has_experts = any(cost.layer.startswith("moe") for cost in costs)
        findings = page.Findings(
            *(self.model, self.format, len(self.calibration), source.size(), measured, costs),
            *(spared, left, read_json(self.folder / "smoothing.json")),
            *(rows, self.report("--by-expert") if has_experts else []),
        )
        write_text(self.folder / "study.html", page.render(findings))
        return measured[-1]

    def run(self) -> dict[str, Any]:
        self.check_names()
        model = self.load(self.model, torch.float32)
        source = model.checkpoint
        check_source(model, self.format)
        model.check_tokens(self.ids, self.context)
        with self.opened(source):
            if not self.smoothed.exists():
                self.smooth(model)
            del model
            if not (self.job.exists() and self.tensors.exists()):
                self.capture()
            release_memory()
            run_job(self.job, self.launcher)
            return self.finish(source)


def check_source(model: Model, format: str) -> None:
    """What `export` would refuse only after the long part."""
    kind = model.config.model_type
    if model.checkpoint.quantization.get("quant_method", "fp8") != "fp8":
        raise StudyError(f"{model.name}: it is quantized already; name its bf16 or FP8 original")
    if kind == "gpt_oss" and format != "mxfp4":
        raise StudyError(f"{model.name}: loaders take gpt-oss only in MXFP4; add --format mxfp4")
    linear = any(isinstance(own, torch.nn.Linear) for own in model.blocks.modules())
    if kind == "deepseek_v4" or not linear:
        raise StudyError(
            f"{model.name}: no loader would take a {kind} model as it is studied; `fp4run capture` "
            "and `fp4run run` still measure its layers"
        )
    family_blocks(model)
