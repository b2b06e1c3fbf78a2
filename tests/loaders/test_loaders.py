"""Every family goes through capture, `init`, `run` and `export`, and then its layers must give our
outputs in transformers and in vLLM's own loader. Where `export` warns of a loader, that loader must
really be at fault. .ci/loaders runs this; FP4RUN_VLLM_PYTHON names an interpreter that has vLLM."""

import functools
import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, Folder
from families import (
    ATTENTION,
    FAMILIES,
    assert_unquantized_agree,
    auto_class,
    capture,
    distance,
    layer_in_transformers,
    recorded_layers,
    run_with_outputs,
    save_family,
    torch,
    transformers,
)


def recipe(name, base, settings):
    return f'{{ name = "{name}"; base = "{base}"; {settings} }}'


GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
NV16, MX16 = (recipe(f"{form}-a16", form, 'inputs = "none";') for form in ("nvfp4", "mxfp4"))

# Loaders round weights and an expert's middle to bf16.
ROUNDING = 2**-7
# Inputs in bf16 often lie exactly between two codes, and a loader's order of operations may choose
# the other. Such a layer may be this share of its quantization error away from ours; one whose
# inputs a loader left unquantized would be 0.7 away. A maximum that makes no ties needs no share.
TIES = 1 / 3
NO_TIES = recipe("nvfp4-exact", "nvfp4", "input_amax = 11.1111;")
UNUSED = r"experts\.\d+\..*input_scale|_input\.weight"  # by transformers, as `export` warns


@pytest.fixture(scope="module")
def vllm():
    python = os.environ.get("FP4RUN_VLLM_PYTHON")
    if not python:
        yield None
        return
    command = [python, Path(__file__).with_name("vllm_layers.py")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1) as process:
        yield process


class Study:
    def __init__(self, path, family, recipes):
        self.folder, self.family = Folder(path), family
        self.model = save_family(family, path / "model") if family in FAMILIES else None
        assert capture(self.folder, "--activations-only") == 0
        self.layers = recorded_layers(path / "job.h5")
        self.outputs = run_with_outputs(self.folder, ", ".join(['"none"', *recipes]))
        self.exports = 0

    def export(self, *choices, flags=()):
        """Gives the messages, and sets what each layer must then compute."""
        self.exports += 1
        self.path = self.folder.path / f"export{self.exports}"
        self.path.mkdir()
        words = [word for choice in choices for word in ("--recipe", choice)]
        done = self.folder.call("export", "out.h5", "model", self.path / "new", *words, *flags)
        self.recipes = dict.fromkeys(self.layers, choices[0])
        for pattern, name in (choice.split("=") for choice in choices[1:]):
            self.recipes |= {layer: name for layer in self.layers if Path(layer).match(pattern)}
        return done.stderr

    def misses(self, outputs):
        """The layers whose outputs are not ours, with their distances."""
        found = {}
        for layer, got in outputs.items():
            name = self.recipes[layer]
            ours, bound = self.outputs[layer, name], ROUNDING
            if not name.endswith(("none", "a16", "exact")):
                bound = TIES * distance(ours, self.outputs[layer, "none"])
            print(self.family, layer, name, f"{distance(got, ours):.5f} of {bound:.5f}")
            if not distance(got, ours) < bound:
                found[layer] = distance(got, ours)
        return found

    def in_transformers(self):
        options = {"dtype": torch.bfloat16, "output_loading_info": True}
        if '"quant_method": "mxfp4"' in (self.path / "new/config.json").read_text():
            options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
        model, report = auto_class(self.family).from_pretrained(self.path / "new", **options)
        unused = [key for key in report.pop("unexpected_keys") if not re.search(UNUSED, key)]
        assert not unused and not any(report.values()), (unused, report)
        assert model(input_ids=torch.arange(8)[None]).logits.isfinite().all()  # which unpacks it
        torch.nn.Module.float(model)
        return {name: layer_in_transformers(model, *own) for name, own in self.layers.items()}

    def check_transformers(self, said):
        if "leaves the inputs of experts unquantized" in said:
            self.recipes |= {
                k: f"{re.sub('-(static|a8)$', '', v)}-a16"
                for k, v in self.recipes.items()
                if k.startswith("moe")
            }
        if not re.search(r"warning: transformers.*; use vLLM", said):
            assert not self.misses(self.in_transformers())
            return
        try:
            outputs = self.in_transformers()
        except (AssertionError, RuntimeError, ValueError):
            return
        assert max(self.misses(outputs).values()) > 0.5

    def in_vllm(self, vllm):
        if not vllm:
            pytest.skip("FP4RUN_VLLM_PYTHON is not set")
        activation = re.search(r'activation = "(\w+)"', (self.folder.path / "job.cfg").read_text())
        extended = {k: (*v, ATTENTION.get(v[0]), activation[1]) for k, v in self.layers.items()}
        torch.save(extended, self.path / "layers.pt")
        print(self.path, file=vllm.stdin)
        assert vllm.stdout.readline() == "done\n"
        outputs = torch.load(self.path / "outputs.pt")
        assert not isinstance(outputs, str), outputs
        return {layer: self.in_our_order(layer, got) for layer, got in outputs.items()}

    def in_our_order(self, layer, got):
        """vLLM loads k twice where it serves as v too, and reorders the heads of Llama 4."""
        if not layer.startswith("qkv"):
            return got
        got = got[:, : self.outputs[layer, "none"].shape[1]]
        if self.family != "llama4":
            return got
        heads = got[:, :-64].unflatten(1, (-1, 2, 32)).mT.flatten(1)
        return torch.cat([heads, got[:, -64:]], dim=1)


@pytest.fixture(scope="module", params=FAMILIES)
def study(request, tmp_path_factory):
    return Study(tmp_path_factory.mktemp("family"), request.param, ['"nvfp4"', NV16, MX16])


def export_whole(study, name):
    if study.family == "deepseek_v4":
        said = study.folder.call("export", "out.h5", "model", "new", "--recipe", name, status=2)
        assert "swiglu_limit" in said.stderr
        pytest.skip("this family is studied, but not exported")
    if study.family != "gpt_oss":
        return study.export(name)
    return study.export(*(["none", f"moe*={name}"] if "mx" in name else [name, "moe*=none"]))


def test_every_family_has_a_model_here_and_a_place_in_the_manual():
    table = (ROOT / "io/checkpoint/family.c").read_text().split("};")[1]
    types = set(re.findall(r'^    \{"(\w+)"', table, re.M))
    assert types == {name.partition(":")[0].removesuffix("_text") for name in FAMILIES}
    assert types < set(re.findall(r"`(\w+)`", (ROOT / "docs/checkpoints.md").read_text()))


def test_unquantized_layers_agree_with_transformers(study):
    assert_unquantized_agree(study.folder, study.model, study.outputs)


@pytest.mark.parametrize("name", ["nvfp4", "nvfp4-a16", "mxfp4-a16"])
def test_transformers_computes_our_layers(study, name):
    said = export_whole(study, name)
    assert "again" not in said and "known family" not in said
    study.check_transformers(said)


@pytest.mark.parametrize("name", ["nvfp4", "nvfp4-a16", "mxfp4-a16"])
def test_vllm_computes_our_layers(study, vllm, name):
    export_whole(study, name)
    assert not study.misses(study.in_vllm(vllm))


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Gives a family's study under many recipes."""
    recipes = [
        *('"nvfp4"', '"mxfp4"', '"fp8"', NV16, MX16, NO_TIES),
        recipe("fp8-a16", "fp8", 'inputs = "none";'),
        recipe("fp8-static", "fp8", "input_amax = 10.9375;"),  # transformers keeps it / 448 in bf16
        '"fp8-token"',
        recipe("fp8-token-a16", "fp8-token", 'inputs = "none";'),
        recipe("mxfp4-a8", "mxfp4", 'inputs = "fp8-token";'),
        recipe("nvfp4-static", "nvfp4", "input_amax = 11.1111; middle_amax = 0.7777;"),
        recipe("nvfp4-rotated", "nvfp4", "hadamard = 16;"),
        recipe("rotated-a16", "mxfp4", 'hadamard = 64; inputs = "none";'),
        recipe("fp8-rotated-a16", "fp8", 'hadamard = 32; inputs = "none";'),
    ]
    return functools.cache(lambda family: Study(tmp_path_factory.mktemp("mixed"), family, recipes))


# A family, its choices of recipes, and what `export` must then say of transformers.
MIXTURES = [
    ("qwen3", "nvfp4-exact", None),
    ("llama", "nvfp4 qkv0=fp8-static qkv1=fp8-a16 o0=none o1=mxfp4-a16 ffn1=nvfp4-a16", None),
    ("phi3", "fp8-static down*=nvfp4", None),
    ("gemma3", "mxfp4-a16 *0=none ffn1=fp8-static", None),
    ("llama", "nvfp4-rotated o*=rotated-a16 down0=nvfp4 ffn1=fp8-rotated-a16", "not rotate"),
    ("llama", "fp8-token", None),
    ("llama", "mxfp4-a8 o*=fp8-token", None),
    ("qwen3_moe", "fp8-token", "inputs of experts unquantized"),
    ("qwen3_moe", "mxfp4-a8", "inputs of experts unquantized"),
    ("qwen3_moe", "nvfp4-a16 moe*=nvfp4-static", "drops the global scales"),
    ("gemma3", "rotated-a16", "not rotate"),
    ("glm4_moe", "nvfp4 moe*=mxfp4-a16", None),
    ("qwen3_moe", "nvfp4-a16 moe*=none", "only if those of every layer"),
    ("qwen3_moe", "mxfp4-a16 moe0=none", "only if those of every layer"),
    ("qwen3_moe", "nvfp4-a16 moe0=mxfp4-a16 moe1=fp8-static", "in one format"),
    ("qwen3_moe", "fp8-static", "inputs of experts unquantized"),
    ("qwen3_moe:stacked", "mxfp4-a16 moe0=none", None),
    ("granitemoe", "nvfp4 moe*=none", None),
    ("granitemoe", "nvfp4 moe0=none", "only in bf16"),
    ("llama4", "nvfp4 moe*=none", None),
]


@pytest.mark.parametrize(("family", "choices", "warning"), MIXTURES)
def test_a_mixture(studies, vllm, family, choices, warning):
    study = studies(family)
    said = study.export(*choices.split())
    assert warning in said if warning else "warning: transformers" not in said
    chosen = dict(study.recipes)
    study.check_transformers(said)
    study.recipes = chosen
    assert not study.misses(study.in_vllm(vllm))


@pytest.mark.parametrize("choices", ["mxfp4", "fp8"])
def test_transformers_quantizes_inputs_where_vllm_may_not(studies, choices):
    study = studies("llama")
    assert "warning: vLLM" in study.export(choices)
    assert not study.misses(study.in_transformers())


def test_the_real_granite_moe(tmp_path, vllm):
    hub = pytest.importorskip("huggingface_hub")
    try:
        (tmp_path / "model").symlink_to(hub.snapshot_download(GRANITE))
    except OSError:
        pytest.skip(f"{GRANITE} cannot be downloaded")
    study = Study(tmp_path, GRANITE, ['"nvfp4"'])
    assert "2400 weights in NVFP4 W4A4" in study.export("nvfp4")  # 24 layers of 32 * 3 and 4
    assert not study.misses(study.in_vllm(vllm))
