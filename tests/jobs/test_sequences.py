"""Random sequences of what users do, against a model of what must then be current.

Every value is a power of two, so MXFP4 is exact, and NumPy tells from an output alone which
version of the job and the inputs it came from. FP4RUN_SEQUENCES sets the number of sequences."""

import dataclasses
import os
import random
import re
import shutil

import h5py
import numpy as np
import pytest
from reference import to_bits
from whole_runs import write_checkpoint

SEQUENCES, STEPS = int(os.environ.get("FP4RUN_SEQUENCES", "12")), 16
NAMES, SIZES = "abcde", {"bf16": 2, "fp32": 4}
UNSAMPLED_ROW = 40
ANY = range(-9, 256)


@dataclasses.dataclass
class Seen:
    """What the latest run on a file saw."""

    job: dict  # each layer's right output
    asked: set
    time: int
    touches: int  # of the input files, until then


class Study:
    def __init__(self, folder, seed):
        self.folder, self.chance, self.log = folder, random.Random(seed), []
        self.types = dict.fromkeys("bcd", "bf16")
        self.x = {name: np.ones((256, 32)) for name in NAMES}
        self.w = {name: np.ones((32, 32)) for name in NAMES}
        self.seen, self.touches, self.copied, self.shards = {}, 0, False, 2
        folder.with_faulty_disk()
        folder.env["SLURM_RESTART_COUNT"] = "1"  # so that kills set no item aside
        folder.put(self.x)
        write_checkpoint(self.folder.path / "model", self.w)
        self.write_job()

    # --- The model.

    def right(self):
        """Row 0 of x and of w is always 1, so other versions have other outputs."""
        outputs = {name: (self.x[name] @ self.w[name].T).astype("f4") for name in self.types}
        return {name: (SIZES[self.types[name]], y.tobytes()) for name, y in outputs.items()}

    def finished(self, name):
        """Each finished layer's output, and its row's checksum, which changes if it is redone."""
        if not (self.folder.path / name).exists():
            return {}, {}
        outputs, rows = {}, {}
        with h5py.File(self.folder.path / name) as file:
            for row in file["results"][()]:
                if row["status"] != b"done":
                    continue
                layer = row["layer"].decode()
                dataset = file[f"outputs/{layer}/mxfp4"].id
                size = dataset.get_type().get_size()
                bits = np.empty(dataset.shape, f"u{size}")
                dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, bits, mtype=dataset.get_type())
                outputs[layer] = size, (bits.astype("u4") << 32 - 8 * size).tobytes()
                rows[layer] = row["row_checksum"]
        return outputs, rows

    def bytes_of(self, name):
        path = self.folder.path / name
        return path.read_bytes() if path.exists() else None

    def call(self, *arguments, **env):
        done = self.folder.call(*arguments, status=ANY, **env)
        self.log.append(f"{' '.join(arguments)} {env or ''}: {done.returncode}\n{done.stderr}")
        return done

    def check_verdict(self, done, exact):
        """Of a command that judges out.h5. Unless `exact`, it may doubt what is in fact current."""
        seen, (outputs, _) = self.seen["out.h5"], self.finished("out.h5")
        needed = (seen.asked | outputs.keys()) & seen.job.keys()
        right = all(outputs.get(name) == seen.job[name] for name in needed)
        doubts = "agree in a sample" in done.stderr
        assert done.returncode in (0, 75)
        assert right or done.returncode == 75 or doubts
        if outputs.keys() - seen.job.keys():
            assert "does not name" in done.stderr
        elif right and exact and outputs.keys() == seen.job.keys():
            assert done.returncode == 0 and "warning" not in done.stderr

    # --- What users do to the job and its inputs.

    def write_job(self):
        layers = ",".join(
            f'{{ name = "{n}"; op = "gemm"; input = "t:{n}"; weight = "m:{n}.weight";'
            f'output_type = "{self.types[n]}"; }}'
            for n in sorted(self.types)
        )
        (self.folder.path / "job.cfg").write_text(
            'output = "out.h5"; inputs = { t = "in.h5"; m = "model"; }; recipes = ["mxfp4"];'
            f'save = ["output", "quantized"]; layers = ({layers});'
        )

    def edit_job(self):
        name = self.chance.choice(NAMES)
        if name in self.types and len(self.types) > 2 and self.chance.random() < 0.2:
            del self.types[name]
        else:
            self.types[name] = "fp32" if self.types.get(name) == "bf16" else "bf16"
        self.write_job()

    def edit_input(self):
        """It may keep the file's size and time, and may be too small for a sample to see."""
        name, path = self.chance.choice(sorted(self.types)), self.folder.path / "in.h5"
        before, rows = path.stat(), self.chance.choice([UNSAMPLED_ROW, slice(1, None)])
        self.x[name][rows] = 2.0 ** self.chance.randrange(3)
        with h5py.File(path, "r+") as file:
            file[name][...] = to_bits(self.x[name])
        if self.chance.random() < 0.6 and not (self.copied and rows == UNSAMPLED_ROW):
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        self.touches += 1

    def edit_weight(self):
        self.w[self.chance.choice(sorted(self.types))][1:] = 2.0 ** self.chance.randrange(3)
        write_checkpoint(self.folder.path / "model", self.w)
        self.touches += 1

    def copy_folder(self):
        """The manual says that this may hide an edit outside the sample, so a run looks first."""
        for name in sorted(self.seen):
            shard = re.findall(r"shard-(\d)-of-(\d)", name)
            if self.seen[name].touches != self.touches:
                self.run(shard=shard and tuple(map(int, shard[0])))
        self.folder.path = shutil.copytree(
            self.folder.path, self.folder.path.with_name(str(len(self.log) + self.touches))
        )
        self.touches += 1
        self.copied = True

    # --- The commands.

    def run(self, shard=None, only=None, kill=False, fresh=False):
        name = f"out.shard-{shard[0]}-of-{shard[1]}.h5" if shard else "out.h5"
        flags = ["--shard", "{}/{}".format(*shard)] if shard else []
        flags += (["--only", only] if only else []) + (["--fresh"] if fresh else [])
        env = {"FAIL_HOW": "kill", "FAIL_KIND": "write", "FAIL_AT": self.chance.randint(1, 40)}
        right, (outputs, rows) = self.right(), ({}, {}) if fresh else self.finished(name)
        own = [only] if only else sorted(right)[shard[0] :: shard[1]] if shard else sorted(right)
        before = self.bytes_of(name)
        done = self.call("run", "job.cfg", "--backend", "cpu", *flags, **(env if kill else {}))
        new_outputs, new_rows = self.finished(name)
        current = [layer for layer in outputs if outputs[layer] == right.get(layer)]
        assert all(new_rows.get(layer) == rows[layer] for layer in current), "work was lost"
        if outputs.keys() - right.keys():
            assert done.returncode == 2 and self.bytes_of(name) == before
            return self.run(shard, fresh=True)
        lost = sum(new_rows.get(layer) != rows[layer] for layer in rows)
        said = sum(map(int, re.findall(r"discarding (\d+) finished", done.stderr)))
        assert fresh or said == lost or (lost == 0 and done.returncode == -9)
        if done.returncode == -9 and self.bytes_of(name) == before:
            return None
        killed = done.returncode == -9
        assert killed or (done.returncode == 0 and new_outputs.keys() >= set(own))
        assert all(new_outputs[layer] == right[layer] for layer in new_outputs.keys() & own)
        asked = self.seen[name].asked & set(right) if name in self.seen and not fresh else set()
        asked |= {only} if only else set(right)
        self.seen[name] = Seen(right, asked, len(self.log), self.touches)
        if not shard:
            stale = any(new_outputs[layer] != right[layer] for layer in new_outputs)
            assert killed or stale == ("warning" in done.stderr)
            self.check_verdict(self.call("report", "out.h5", "--status"), exact=True)
        return None

    def run_only(self):
        self.run(only=self.chance.choice(sorted(self.types)))

    def run_shard(self):
        self.run(
            shard=(self.chance.randrange(self.shards), self.shards), kill=self.chance.random() < 0.2
        )

    def run_shards(self):
        self.shards = self.chance.choice([2, 2, 2, 3])
        for index in range(self.shards):
            self.run(shard=(index, self.shards))
        self.merge(must_complete=True)

    def kill(self):
        self.run(kill=True)

    def merge(self, must_complete=False):
        shards = sorted(name for name in self.seen if "shard" in name)
        if not shards:
            return
        parts = {name: self.finished(name)[0] for name in self.seen}
        latest = max(self.seen.values(), key=lambda seen: seen.time)
        before = self.finished("out.h5")
        done = self.call("merge", "out.h5", *shards)
        outputs, _ = self.finished("out.h5")
        if done.returncode == 2:  # two shards of one set disagree
            assert "run the stale one again" in done.stderr and self.finished("out.h5") == before
            named = re.search(r"(\S+) and (\S+) have (\w) ", done.stderr).groups()
            assert self.seen[named[0]].job[named[2]] != self.seen[named[1]].job[named[2]]
            assert not (must_complete and named[0].endswith(f"of-{self.shards}.h5"))
            (self.folder.path / named[0]).unlink()
            del self.seen[named[0]]
            return self.merge()
        for layer, right in latest.job.items():
            sure = [n for n in parts if self.seen[n].touches == latest.touches and "shard" in n]
            if any(parts[n].get(layer) == right == self.seen[n].job.get(layer) for n in sure):
                assert outputs[layer] == right, "a current row was passed over"
            if before[0].get(layer) == right and outputs.get(layer, right) != right:
                assert "warning" in done.stderr, "a newer row was replaced by an older one"
        if any(outputs.get(layer) != output for layer, output in before[0].items()):
            assert "replacing" in done.stderr
        asked = set.union(*(seen.asked for seen in self.seen.values()))
        self.seen["out.h5"] = dataclasses.replace(latest, asked=asked & set(latest.job), touches=-1)
        self.check_verdict(done, exact=False)
        assert self.call("report", "out.h5", "--status", "--verify").returncode == done.returncode
        if must_complete and outputs.keys() == latest.job.keys():
            assert done.returncode == 0 and outputs == self.right()
        return None

    def export(self):
        if "out.h5" not in self.seen:
            return
        new = self.folder.path / "new"
        verdict = self.call("report", "out.h5", "--status")
        done = self.call("export", "out.h5", "model", "new")
        outputs, _ = self.finished("out.h5")
        studied = {n: np.frombuffer(y, "f4")[:32] / 32 for n, (_, y) in outputs.items()}
        same_model = all(np.array_equal(w, self.w[n][:, 0]) for n, w in studied.items())
        assert done.returncode == (0 if verdict.returncode == 0 and same_model else 2)
        assert new.exists() == (done.returncode == 0)
        if new.exists():
            assert ("mixes" in done.stderr) == ("mixes" in verdict.stderr)
            shutil.rmtree(new)

    def play(self):
        odds = {
            self.edit_job: 3, self.edit_input: 3, self.edit_weight: 1, self.copy_folder: 0.5,
            self.run: 2, self.run_only: 2, self.kill: 2, self.run_shard: 4, self.run_shards: 1,
            self.merge: 4, self.export: 2,
        }  # fmt: skip
        for step in [*self.chance.choices(list(odds), odds.values(), k=STEPS), self.run]:
            self.log.append(f"--- {step.__name__}")
            step()


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_a_sequence_of_steps_leaves_what_the_model_says(cpu, seed):
    top = cpu.path
    (top / "0").mkdir()
    cpu.path = top / "0"
    study = Study(cpu, seed)
    try:
        study.play()
    finally:
        print(*study.log, sep="\n")  # pytest shows it on a failure
    shutil.rmtree(top)
