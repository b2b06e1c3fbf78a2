"""Every family goes through `quantize`, and `evaluate` must give the KL of transformers."""

import json

import numpy as np
import pytest
from conftest import Folder
from families import FAMILIES, save_family
from studies import TEXT, command, evaluate, kl_in_transformers, quantize

EXPORTED = [family for family in FAMILIES if family != "deepseek_v4"]
# transformers computes experts rightly only in this form.
WEIGHTS_ONLY = 'recipes=({ name = "a16"; base = "mxfp4"; inputs = "none"; })'


@pytest.mark.parametrize("family", EXPORTED)
def test_a_study_smooths_without_changing_the_function(tmp_path, family):
    model, study = tmp_path / "model", tmp_path / "new-study"
    save_family(family, model)
    quantize(tmp_path, "--format", "mxfp4" if family == "gpt_oss" else "nvfp4")
    (whole,) = evaluate(model, tmp_path / "new")
    assert whole["kl"] > 0
    folded = json.loads((study / "smoothing.json").read_text())["folded"]
    if family.endswith("fp8"):  # whose weights cannot be scaled exactly
        assert folded == 0
        return
    # The median, since rounding to bf16 sends a few tokens to other experts.
    changed = np.median(kl_in_transformers(family, model, study / "smoothed"))
    assert folded >= 4 and changed < 0.02 * whole["kl"]


@pytest.mark.parametrize("family", EXPORTED)
def test_evaluate_agrees_with_transformers(tmp_path, family):
    folder, model = Folder(tmp_path), tmp_path / "model"
    save_family(family, model)
    command("capture", model, TEXT, tmp_path / "job", "--tokens", 64)
    folder.run("-o", "out.h5", "--set", WEIGHTS_ONLY)
    choices = ["--recipe=none", "--recipe=moe*=a16"] if family == "gpt_oss" else ["--recipe=a16"]
    new = tmp_path / "new"
    if "use vLLM" in folder.call("export", "out.h5", model, new, *choices).stderr:
        new = tmp_path / "dense"
        folder.call("export", "out.h5", model, new, *choices, "--recipe=moe*=none")
    wanted = kl_in_transformers(family, model, new).mean()
    assert evaluate(model, new)[0]["kl"] == pytest.approx(wanted, rel=0.05)


def test_a_model_that_no_loader_would_take_is_refused_at_once(tmp_path):
    save_family("deepseek_v4", tmp_path / "model")
    assert "no loader would take" in quantize(tmp_path, status=2).stderr
    assert not (tmp_path / "new-study").exists()
