"""`capture`, `evaluate` and `quantize` on tiny models, held to transformers."""

import errno
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from checkpoints import edit_config, load_tensors, save_tensors, save_tokenizer
from conftest import BUILD, ROOT, Folder
from families import (
    assert_unquantized_agree,
    run_with_outputs,
    save_family,
    torch,
    transformers,
)
from studies import (
    TEXT,
    command,
    evaluate,
    kl_in_transformers,
    predictions,
    quantize,
    windows,
)

from fp4run.study import folds, ranking
from fp4run.study.model import Model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PYTHON = {"FP4RUN_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}


def save_with_outliers(folder):
    """As in real models, a few channels are large after each norm, and their weights small."""
    save_family("llama", folder)
    tensors = load_tensors(folder)
    for name, values in tensors.items():
        if "layernorm" in name:
            values[::13] *= 16
        elif re.search(r"(q|k|v|gate|up)_proj", name):
            values[:, ::13] /= 16
    save_tensors(folder, tensors)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """A folder with `model`, its study `new`, and `nearest` from the result out.h5."""
    folder = Folder(tmp_path_factory.mktemp("study"))
    save_with_outliers(folder.path / "model")
    quantize(folder.path)
    command("capture", folder.path / "model", TEXT, folder.path / "job", "--tokens", 512)
    folder.run("-o", "out.h5")
    folder.call("export", "out.h5", "model", "nearest", "--recipe", "nvfp4")
    return folder.path


@pytest.fixture
def llama(tmp_path):
    save_family("llama", tmp_path / "model")
    return tmp_path


@pytest.mark.parametrize("family", ["llama", "granitemoe"])
def test_captured_layers_agree_with_transformers(cpu, family):
    model = save_family(family, cpu.path / "model")
    said = command("capture", cpu.path / "model", TEXT, cpu.path / "job", "--tokens", 70)
    assert "capturing blocks: 4 of 4" in said.stderr and "70 tokens" in said.stdout
    assert_unquantized_agree(cpu, model, run_with_outputs(cpu, '"none"'))


def test_a_model_of_no_known_family_has_each_linear_layer_captured(cpu):
    config = transformers.GPT2Config(vocab_size=264, n_embd=64, n_layer=2, n_head=2)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model.save_pretrained(cpu.path / "model")
    save_tokenizer(cpu.path / "model")
    command("capture", cpu.path / "model", TEXT, cpu.path / "job", "--tokens", 32)
    outputs, seen = run_with_outputs(cpu, '"none"'), []
    last = model.transformer.h[1].mlp.c_proj
    with torch.no_grad(), last.register_forward_pre_hook(lambda _, x: seen.extend(x)):
        model.to(DEVICE)(windows(cpu.path / "model")[:1].to(DEVICE))
        wanted = last.float()(seen[0][0].float()).cpu()
    assert len(outputs) == 8
    assert torch.allclose(outputs["mlp.c_proj_1", "none"], wanted, atol=1e-5)


def test_json_lines_of_texts_and_chats_give_their_tokens(llama):
    template = "{% for m in messages %} <{{ m.role }}>{{ m.content }}{% endfor %}"
    (llama / "model/chat_template.jinja").write_text(template)
    chat = [{"role": "user", "content": "Why?"}]
    records = [{"text": " Één."}, " Two.", {"messages": chat}, chat]
    lines = "\r\n".join(json.dumps(own, ensure_ascii=False) for own in records)
    (llama / "a.jsonl").write_text(f"\ufeff{lines}\r\n\r\n")
    (llama / "b.txt").write_text(" Één. Two. <user>Why? <user>Why?")
    for name in "a.jsonl", "b.txt":
        command("capture", llama / "model", llama / name, llama / name[0])
    with h5py.File(llama / "a.h5") as a, h5py.File(llama / "b.h5") as b:
        assert (a["layers/1/middle"][()] == b["layers/1/middle"][()]).all()
    (llama / "c.jsonl").write_text('"fine"\n{"prompt": "x"}\n')
    said = command("capture", llama / "model", llama / "c.jsonl", llama / "c", status=2)
    assert "c.jsonl:2: it has neither" in said.stderr


def test_every_figure_is_that_of_transformers(done):
    model, ids = done / "model", windows(done / "model")
    (got,) = evaluate(model, done / "nearest")
    exact, loaded = (predictions("llama", done / name, ids) for name in ("model", "nearest"))
    kl = kl_in_transformers("llama", model, done / "nearest")
    agreed = (exact.argmax(-1) == loaded.argmax(-1)).numpy()
    perplexity, base = (
        math.exp(-own[:, :-1].gather(2, ids[:, 1:, None]).mean()) for own in (loaded, exact)
    )
    assert got == {
        "candidate": str(done / "nearest"),
        "tokens": 256,
        "kl": pytest.approx(kl.mean(), rel=0.05),
        "kl_error": pytest.approx(kl.mean(1).std(ddof=1) / len(kl) ** 0.5, rel=0.5),
        "kl_p99": pytest.approx(np.quantile(kl, 0.99), rel=0.2),
        "top1": pytest.approx(agreed.mean(), abs=0.06),
        "perplexity": pytest.approx(perplexity, rel=0.03),
        "base_perplexity": pytest.approx(base, rel=0.005),
    }


def test_a_result_measures_as_its_export_does_and_the_model_as_itself(done):
    names = "out.h5:nvfp4", "nearest", "new-study/job-result.h5:nvfp4", "new", "model"
    kl = [own["kl"] for own in evaluate(done / "model", *(done / name for name in names))]
    assert kl[0] == kl[1] > 0 and kl[2] == kl[3] > 0 and kl[4] == 0


def test_fused_layers_take_the_largest_stored_scale_as_in_vllm(done, tmp_path):
    tensors, scale = (
        load_tensors(done / "nearest"),
        "model.layers.0.mlp.{}_proj.weight_global_scale",
    )
    for name, roles in ("apart", ["gate"]), ("served", ["gate", "up"]):
        larger = {scale.format(role): 3 * tensors[scale.format(role)] for role in roles}
        save_tensors(shutil.copytree(done / "nearest", tmp_path / name), tensors | larger)
    folders = tmp_path / "apart", tmp_path / "served", done / "nearest"
    apart, served, sound = (own["kl"] for own in evaluate(done / "model", *folders))
    assert apart == served != sound


def test_a_checkpoint_as_modelopt_stores_it_measures_the_same(done, tmp_path):
    new, tensors = shutil.copytree(done / "nearest", tmp_path / "new"), {}
    names = {"weight_global_scale": "weight_scale_2", "input_global_scale": "input_scale"}
    for name, values in load_tensors(new).items():
        module, _, part = name.removesuffix("_packed").rpartition(".")
        tensors[f"{module}.{names.get(part, part)}"] = 1 / values[0] if part in names else values
    save_tensors(new, tensors)
    edit_config(new, quantization_config={"quant_method": "modelopt", "quant_algo": "NVFP4"})
    theirs, ours = evaluate(done / "model", new, done / "nearest")
    assert theirs["kl"] == ours["kl"]


def test_the_ranking_names_the_layer_that_broke_a_model(done, tmp_path):
    broken = shutil.copytree(done / "nearest", tmp_path / "broken")
    tensors = load_tensors(broken)
    tensors["model.layers.1.self_attn.o_proj.weight_global_scale"] /= 500
    save_tensors(broken, tensors)
    sound, got = (
        own["layers"] for own in evaluate(done / "model", done / "nearest", broken, "--rank")
    )
    assert got[0]["layer"] == "o1" != sound[0]["layer"]
    assert got[1:] == [own for own in sound if own["layer"] != "o1"]


def test_the_ranking_names_a_change_outside_the_blocks(done, tmp_path):
    broken = shutil.copytree(done / "model", tmp_path / "broken")
    tensors = load_tensors(broken)
    tensors["model.norm.weight"] *= 8
    save_tensors(broken, tensors)
    (got,) = evaluate(done / "model", broken, "--rank")[0]["layers"]
    wanted = kl_in_transformers("llama", done / "model", broken).mean()
    assert got["layer"] == "outside" and got["kl"] == pytest.approx(wanted, rel=1e-3)


def test_a_layers_cost_is_the_kl_of_an_export_of_it_alone(done, tmp_path):
    choices = "--recipe", "none", "--recipe", "ffn1=nvfp4"
    Folder(tmp_path).call("export", done / "out.h5", done / "model", "alone", *choices)
    wanted = kl_in_transformers("llama", done / "model", tmp_path / "alone").mean()
    (got,) = evaluate(done / "model", done / "nearest", "--rank")
    costs = {own["layer"]: own["kl"] for own in got["layers"]}
    assert len(costs) == 8 and costs["ffn1"] == pytest.approx(wanted, rel=0.05)


def test_costs_do_not_depend_on_how_trials_are_grouped(done):
    def costs():
        layers = evaluate(done / "model", done / "nearest", "--rank")[0]["layers"]
        return {own["layer"]: own["kl"] for own in layers}

    wanted = costs()
    for change in {"BLOCKS_AT_ONCE": 1}, {"run_together": ranking.run_apart}:
        with mock.patch.multiple(ranking, **change):
            assert costs() == wanted


def test_a_checkpoint_of_another_model_or_with_a_tensor_missing_is_refused(done, tmp_path):
    save_family("granitemoe", tmp_path / "other")
    said = command("evaluate", tmp_path / "other", TEXT, done / "nearest", status=2).stderr
    assert "name a checkpoint that was made from" in said
    broken = shutil.copytree(done / "nearest", tmp_path / "broken")
    save_tensors(broken, {k: v for k, v in load_tensors(broken).items() if "1.mlp.up" not in k})
    said = command("evaluate", done / "model", TEXT, broken, status=2).stderr
    assert "it lacks model.layers.1.mlp.up_proj.weight" in said


def test_a_study_beats_nearest_rounding_in_transformers(done):
    fitted, nearest = (
        kl_in_transformers("llama", done / "model", done / name).mean()
        for name in ("new", "nearest")
    )
    assert fitted < 0.5 * nearest
    assert evaluate(done / "model", done / "new")[0]["kl"] == pytest.approx(fitted, rel=0.05)


def test_smoothing_changes_the_weights_and_not_the_function(done):
    smoothed = done / "new-study/smoothed"
    before, after = load_tensors(done / "model"), load_tensors(smoothed)
    assert all(torch.equal(before[k], after[k]) != (".layers." in k) for k in before)
    assert kl_in_transformers("llama", done / "model", smoothed).mean() < 1e-3


def test_a_fold_that_would_change_the_function_is_skipped(llama):
    def scale_nothing(module, factors):
        return []

    with mock.patch.object(folds, "scale_last_rows", scale_nothing):
        said = quantize(llama).stderr
    assert "smoothing skips self_attn.v_proj in 2" in said and "skips mlp.up_proj in 2" in said
    assert kl_in_transformers("llama", llama / "model", llama / "new-study/smoothed").mean() < 1e-3


@pytest.mark.parametrize("form", ["nvfp4a16", "mxfp4"])
def test_the_other_formats(llama, form):
    quantize(llama, "--format", form)
    config = json.loads((llama / "new/config.json").read_text())["quantization_config"]
    (group,) = config["config_groups"].values()
    assert group["weights"]["group_size"] == (32 if form == "mxfp4" else 16)
    assert bool(group.get("input_activations")) == (form == "mxfp4")
    # In fp32 it would quantize other inputs than a server has, and lose some 4 % more in MXFP4.
    wanted = kl_in_transformers("llama", llama / "model", llama / "new", fp32=False).mean()
    assert evaluate(llama / "model", llama / "new")[0]["kl"] == pytest.approx(wanted, rel=0.05)


def test_experts_are_fitted_and_shown(tmp_path):
    save_family("qwen3_moe", tmp_path / "model")
    quantize(tmp_path, "--format", "nvfp4a16")
    assert "The costliest experts" in (tmp_path / "new-study/study.html").read_text()
    assert "model.layers.1.mlp.experts.3.down_proj.weight_packed" in load_tensors(tmp_path / "new")


def test_offloaded_experts_are_mapped_and_give_the_same_study(tmp_path):
    pytest.importorskip("accelerate")
    save_family("qwen3_moe", tmp_path / "model")
    (tmp_path / "room").mkdir()
    model = Model(str(tmp_path / "model"), offload=tmp_path / "room")
    address = model.blocks[1].mlp.experts.gate_up_proj.data_ptr()
    maps = [line for line in Path("/proc/self/maps").read_text().splitlines() if "/room/" in line]
    spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
    assert any(start <= address < end for start, end in spans)
    quantize(tmp_path, new="held")
    said = quantize(tmp_path, "--offload", "elsewhere", "--offload", tmp_path / "room").stderr
    assert "--offload is given twice" in said and "elsewhere has no effect" in said
    assert_same_checkpoint(tmp_path / "new", tmp_path / "held")
    assert not os.listdir(tmp_path / "room")


@pytest.mark.parametrize("family", ["granitemoe", "qwen3_moe"], ids=["stacked", "separate"])
def test_experts_that_were_fitted_across_ranks_export_the_same(tmp_path, family):
    save_family(family, tmp_path / "model")
    quantize(tmp_path)
    folder = Folder(tmp_path / "new-study")
    folder.run("-o", "spread.h5", "--set", "distribute=experts", ranks=3)
    folder.call("export", "spread.h5", "smoothed", tmp_path / "spread")
    assert_same_checkpoint(tmp_path / "spread", tmp_path / "new")
    folder.call("export", "spread.h5", tmp_path / "model", "other", status=2)


def test_sparing_keeps_to_its_share_and_reuses_the_fit(done, tmp_path):
    for name in "model", "new-study":
        shutil.copytree(done / name, tmp_path / name)
    said = quantize(tmp_path, "--spare", 0.3).stderr
    assert "capturing" not in said and "smoothing blocks" not in said
    linear = {k: v.numel() for k, v in load_tensors(done / "model").items() if "_proj" in k}
    spared = [linear[name] for name in load_tensors(tmp_path / "new") if name in linear]
    assert 0.2 < sum(spared) / sum(linear.values()) <= 0.3
    less, more = evaluate(done / "model", tmp_path / "new", done / "new")
    assert less["kl"] < 0.8 * more["kl"]
    assert "<td>bf16</td>\n" in (tmp_path / "new-study/study.html").read_text()


def test_deleted_activations_are_captured_again(done, tmp_path):
    for name in "model", "new-study":
        shutil.copytree(done / name, tmp_path / name)
    (tmp_path / "new-study/activations.h5").unlink()
    assert "no layer is small enough" in quantize(tmp_path, "--spare", 0.001).stderr
    assert_same_checkpoint(tmp_path / "new", done / "new")


def test_a_checkpoint_in_the_place_of_the_studys_own_is_not_measured(done, tmp_path):
    for name in "model", "new-study":
        shutil.copytree(done / name, tmp_path / name)
    shutil.copytree(done / "nearest", tmp_path / "new")
    assert "new: it exists, and is not this study's" in quantize(tmp_path, status=2).stderr
    assert_same_checkpoint(tmp_path / "new", done / "nearest")


def test_numbered_projections_are_fitted_as_a_server_fuses_them(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model("lfm2", vocab_size=264, **sizes, **heads)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "model")
    save_tokenizer(tmp_path / "model")
    quantize(tmp_path)
    tensors, name = load_tensors(tmp_path / "new"), "model.layers.1.feed_forward.w{}.{}"
    gate, up = (tensors[name.format(side, "weight_global_scale")] for side in (1, 3))
    assert gate == up


def test_weights_that_are_only_pickled_are_named(llama):
    torch.save(load_tensors(llama / "model"), llama / "model/pytorch_model.bin")
    for path in (llama / "model").glob("model*.safetensors*"):
        path.unlink()
    assert "not in safetensors; load it in transformers" in quantize(llama, status=2).stderr


def test_names_stay_text_on_the_page(tmp_path):
    model = tmp_path / '<b>"a & b"'
    save_family("llama", model)
    command("quantize", model, TEXT, tmp_path / '$n "e" w', "--tokens", 64)
    page = (tmp_path / '$n "e" w-study/study.html').read_text()
    assert "&lt;b&gt;&quot;a &amp; b&quot;" in page and "<b>" not in page


def assert_same_checkpoint(folder, wanted):
    got, wanted = load_tensors(folder), load_tensors(wanted)
    assert got.keys() == wanted.keys()
    for name, values in got.items():
        assert torch.equal(*(own.reshape(-1).view(torch.uint8) for own in (values, wanted[name])))


def test_a_killed_study_goes_on(done, tmp_path):
    shutil.copytree(done / "model", tmp_path / "model")
    words = ["quantize", "model", TEXT, "new", "--tokens", "512", "--context", "32"]
    options = {"cwd": tmp_path, "env": os.environ | PYTHON, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([BUILD / "fp4run", *words], start_new_session=True, **options) as process:
        assert any("done on rank" in line for line in process.stderr)
        os.killpg(process.pid, signal.SIGKILL)
    assert "capturing" not in quantize(tmp_path).stderr
    assert_same_checkpoint(tmp_path / "new", done / "new")


def test_a_full_disk_at_any_step_loses_nothing(done, tmp_path):
    shutil.copytree(done / "model", tmp_path / "model")
    sync, failed = os.fsync, set()

    def full_once_for_each_file(descriptor):
        name = os.readlink(f"/proc/self/fd/{descriptor}")
        if name.endswith("fp4run-partial") and name not in failed:
            failed.add(name)
            raise OSError(errno.ENOSPC, "")
        sync(descriptor)

    written = ["study.json", "smoothing.json", "smoothed", "activations.h5", "job.cfg"]
    with mock.patch("os.fsync", full_once_for_each_file):
        for name in [*written, "chosen.json", "costs-512.json", "study.html"]:
            said = quantize(tmp_path, status=3).stderr
            assert f"{name}: cannot write it: No space left on device; make room" in said
            assert not list(tmp_path.glob("**/*partial"))
        quantize(tmp_path)
    assert_same_checkpoint(tmp_path / "new", done / "new")


def test_a_write_that_fails_within_hdf5_leaves_nothing(llama):
    words = [BUILD / "fp4run", "capture", "model", TEXT, "job"]
    limited = ["bash", "-c", 'ulimit -f 200 && exec "$@"', "-", *words]
    options = {"cwd": llama, "env": os.environ | PYTHON, "capture_output": True, "text": True}
    ended = subprocess.run(limited, **options)
    assert ended.returncode == 3 and "job.h5: cannot write it: File too large" in ended.stderr
    assert "Traceback" not in ended.stderr and os.listdir(llama) == ["model"]


def test_another_study_or_checkpoint_is_not_written_over(done):
    assert "differs in --format" in quantize(done, "--format", "mxfp4", status=2).stderr
    assert "new: it exists" in quantize(done, "--spare", 0.2, status=2).stderr
    assert "nearest: it exists" in quantize(done, new="nearest", status=2).stderr


def test_too_short_a_text_and_an_unknown_architecture_are_refused(llama):
    (llama / "short.txt").write_text(" Too short")
    said = command("quantize", llama / "model", llama / "short.txt", llama / "new", status=2)
    assert "short.txt: it has 10 tokens, and 32 are needed; give a longer text" in said.stderr
    edit_config(llama / "model", model_type="unheard_of")
    said = quantize(llama, status=2)
    assert "unheard_of" in said.stderr and "name a model that transformers knows" in said.stderr
    assert sorted(os.listdir(llama)) == ["model", "short.txt"]


def test_a_missing_tokenizer_is_not_blamed_on_the_text(tmp_path):
    save_family("qwen3_moe", tmp_path / "model")
    for path in (tmp_path / "model").glob("tokenizer*"):
        path.unlink()
    assert "put its tokenizer beside it" in quantize(tmp_path, status=2).stderr


def test_what_is_missing_is_named(cpu):
    (cpu.path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    (cpu.path / "empty").mkdir()
    (cpu.path / "empty/fp4run.py").touch()
    for env, wanted in [
        ({"FP4RUN_PYTHON": "python-none"}, "cannot run python-none"),
        ({"PYTHONPATH": cpu.path / "empty"}, "lacks the package fp4run; run `pip install"),
        ({"PYTHONPATH": f"{cpu.path}:{ROOT / 'python'}"}, "lacks torch; run `pip install torch"),
    ]:
        assert wanted in cpu.call("quantize", "m", "t", "n", status=2, **PYTHON | env).stderr


def test_export_refuses_weights_that_were_fitted_under_other_scales(done, tmp_path):
    folder, result = Folder(done / "new-study"), tmp_path / "apart.h5"
    folder.run("-o", result, "--set", "shared_scale=false")
    said = folder.call("export", result, "smoothed", tmp_path / "new", status=2).stderr
    assert "shared_scale = true" in said and not (tmp_path / "new").exists()
