"""The PyTorch modules, against NumPy in float64."""

import copy
import gc
import io
import os

import numpy as np
import pytest
from reference import bf16, gaussian, gelu_tanh, rounded, silu, swiglu_clamped
from reference_gptq import assert_fitted, correlated_tokens, gptq

torch = pytest.importorskip("torch")
from fp4run import nn  # noqa: E402

PAIRS = [
    ("nvfp4", None),
    ("mxfp4", None),
    ("nvfp4", "none"),
    ("mxfp4", "none"),
    ("nvfp4", "fp8-token"),
    ("mxfp4", "fp8-token"),
]
HOPPER = {
    ("nvfp4", None): "sm90_nvfp4",
    ("mxfp4", None): "sm90_mxfp4",
    ("nvfp4", "none"): "sm90_nvfp4_a16",
    ("mxfp4", "none"): "sm90_mxfp4_a16",
    ("nvfp4", "fp8-token"): "sm90_nvfp4_a16",
    ("mxfp4", "fp8-token"): "sm90_mxfp4_a8",
}
ACTIVATIONS = {
    "silu": lambda gate, up: silu(gate) * up,
    "gelu_tanh": lambda gate, up: gelu_tanh(gate) * up,
    "swiglu_clamped": swiglu_clamped,
}
EXPERTS, HIDDEN, WIDTH, TOP_K = 6, 192, 160, 3
REPLAYS = int(os.environ.get("FP4RUN_REPLAYS", 100))  # fewer under racecheck, which is slow


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


def tensor(values, device):
    return torch.from_numpy(values).to(device, torch.bfloat16)


def array(values):
    return values.double().cpu().numpy()


def assert_close(got, wanted, more=0.0):
    """Rounding to bf16 costs 2^-9 at most."""
    assert got.dtype == torch.bfloat16 and got.shape == wanted.shape
    assert np.linalg.norm(array(got) - wanted) <= (2**-9 + 5e-4 + more) * np.linalg.norm(wanted)


def tokens_with_outliers(seed, count, k=HIDDEN):
    x = gaussian(seed, count, k)
    x[:, 5::61] *= 32
    return x / 8


class Block:
    def __init__(
        self, device, recipe="nvfp4", inputs=None, activation="silu", biases=False, **more
    ):
        self.device, self.inputs, self.gated = device, inputs or recipe, ACTIVATIONS[activation]
        self.gate_up = gaussian(1, EXPERTS, 2 * WIDTH, HIDDEN, size=0.1)
        self.down = gaussian(2, EXPERTS, HIDDEN, WIDTH, size=0.1)
        self.biases = (
            gaussian(3, EXPERTS, 2 * WIDTH) * biases,
            gaussian(4, EXPERTS, HIDDEN) * biases,
        )
        self.maxima = more.get("input_amax"), more.get("middle_amax")
        if biases:
            more["gate_up_bias"], more["down_bias"] = (tensor(b, device) for b in self.biases)
        weights = tensor(self.gate_up, device), tensor(self.down, device)
        self.module = nn.Experts(*weights, recipe, inputs, activation=activation, **more)
        self.exact = [
            [rounded(w, recipe) for w in (*np.split(both, 2), down)]
            for both, down in zip(self.gate_up, self.down, strict=True)
        ]

    def reference(self, x, ids, shares):
        tokens, slots = np.nonzero((ids >= 0) & (ids < EXPERTS))
        experts, output = ids[tokens, slots], np.zeros(x.shape)
        x, middle = rounded(x, self.inputs, self.maxima[0]), np.zeros((len(tokens), WIDTH))
        for e, (gate, up, _) in enumerate(self.exact):
            own, biases = x[tokens[experts == e]], np.split(self.biases[0][e], 2)
            middle[experts == e] = self.gated(own @ gate.T + biases[0], own @ up.T + biases[1])
        middle = rounded(bf16(middle), self.inputs, self.maxima[1])
        for e, (_, _, down) in enumerate(self.exact):
            at = experts == e
            rows = middle[at] @ down.T + self.biases[1][e]
            np.add.at(output, tokens[at], rows * shares[tokens[at], slots[at], None])
        return output

    def on_device(self, x, ids, shares):
        return tensor(x, self.device), *(torch.from_numpy(a).to(self.device) for a in (ids, shares))

    def check(self, got, *batch):
        """A sum on the edge between two codes of the middle may fall either way."""
        assert_close(got, self.reference(*batch), more=0.02)


def batch_of(seed, count):
    rng = np.random.default_rng(seed)
    popularity = rng.dirichlet(np.full(EXPERTS + 1, 0.5))
    ids = rng.choice(EXPERTS + 1, (count, TOP_K), p=popularity).astype(np.int32) - 1
    return tokens_with_outliers(seed, count), ids, rng.random((count, TOP_K), np.float32)


@pytest.mark.parametrize("recipe, inputs", PAIRS)
def test_linear_equals_float64_on_the_quantized_operands(device, recipe, inputs):
    weight, bias = gaussian(1, 200, 1100, size=0.05), gaussian(2, 200)
    linear = nn.Linear(tensor(weight, device), tensor(bias, device), recipe, inputs)
    if device == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        assert linear.kernels == (HOPPER[recipe, inputs],)
    for count in 1, 7, 64, 300:
        x = tokens_with_outliers(count, count, 1100)
        wanted = rounded(x, inputs or recipe) @ rounded(weight, recipe).T + bias
        assert_close(linear(tensor(x, device)), wanted)


def test_linear_takes_any_leading_sizes_and_strides(device):
    linear = nn.Linear(tensor(gaussian(1, 64, 40), device).T, recipe="mxfp4")
    x = tensor(gaussian(2, 6, 131), device)[:, 1:129]
    for view in x[:, :64], x[:, ::2], x[:1, :64].expand(6, 64):
        assert torch.equal(linear(view), linear(view.clone()))
    assert linear(x[:, :64].reshape(2, 3, 64)).shape == (2, 3, 40)
    assert linear(x[0, :64]).shape == (40,) and linear(x[:0, :64]).shape == (0, 40)


@pytest.mark.parametrize("recipe, inputs", PAIRS)
def test_experts_equal_float64(device, recipe, inputs):
    block = Block(device, recipe, inputs)
    for count in 1, 9, 333:
        batch = batch_of(count, count)
        block.check(block.module(*block.on_device(*batch)), *batch)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_experts_take_biases_activations_and_static_maxima(device, activation):
    block = Block(device, activation=activation, biases=True, input_amax=9.0, middle_amax=50.0)
    batch = batch_of(1, 70)
    block.check(block.module(*block.on_device(*batch)), *batch)


def test_routing_may_be_int64_and_bf16_and_have_ids_of_no_expert(device):
    block, (x, ids, shares) = Block(device), batch_of(5, 40)
    ids = ids.astype(np.int64)
    ids[::3, 0], ids[1::3, 1], ids[2::3, 2] = EXPERTS, -7, 2**32 + 1
    routed = block.on_device(x, ids, shares)
    block.check(block.module(*routed[:2], routed[2].bfloat16()), x, ids, bf16(shares))


@pytest.mark.parametrize("recipe, inputs", PAIRS)
def test_a_token_with_nan_gets_nan_and_disturbs_no_other(device, recipe, inputs):
    block, (x, ids, shares) = Block(device, recipe, inputs), batch_of(2, 50)
    ids[:, 0], x[[3, 20]] = 1, 0
    clean = block.module(*block.on_device(x, ids, shares))
    x[3, 9], x[20, 100] = np.nan, np.inf
    got = block.module(*block.on_device(x, ids, shares))
    assert got[[3, 20]].isnan().all()
    got[[3, 20]] = 0
    assert torch.equal(got, clean)


@pytest.mark.parametrize("recipe, inputs", [PAIRS[0], PAIRS[1], PAIRS[2], PAIRS[5]])
def test_one_graph_replays_with_any_routing(cuda, recipe, inputs):
    block = Block(cuda, recipe, inputs)
    static, graph = block.on_device(*batch_of(0, 90)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = block.module(*static)
    for seed in range(REPLAYS):
        x, ids, shares = batch_of(seed, 90)
        if seed in (1, 3):
            ids[:] = 4 if seed == 1 else -1
        for old, new in zip(static, block.on_device(x, ids, shares), strict=True):
            old.copy_(new)
        graph.replay()
        block.check(output, x, ids, shares)
        assert torch.equal(output, block.module(*static))


@pytest.mark.parametrize("recipe", ["nvfp4", "mxfp4"])
def test_two_streams_share_one_set_of_weights(cuda, recipe):
    block, streams = Block(cuda, recipe), [torch.cuda.Stream() for _ in range(2)]
    batches = [batch_of(seed, 20) for seed in range(2)]
    routed, outputs = [block.on_device(*batch) for batch in batches], [[], []]
    torch.cuda.synchronize()
    for turn in range(REPLAYS):
        with torch.cuda.stream(streams[turn % 2]):
            if turn < 2:
                torch.cuda._sleep(10**7)  # so that both queues fill
            outputs[turn % 2].append(block.module(*routed[turn % 2]))
    torch.cuda.synchronize()
    for own, batch in zip(outputs, batches, strict=True):
        block.check(own[0], *batch)
        assert all(torch.equal(own[0], output) for output in own)


def test_torch_compile_takes_them_whole(device):
    block, linear = Block(device), nn.Linear(tensor(gaussian(1, 24, HIDDEN), device))

    def model(x, ids, shares):
        return linear(block.module(x * 2, ids, shares)) * 2

    compiled = torch.compile(
        model, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor"
    )
    for count in 5, 9, 40:
        routed = block.on_device(*batch_of(count, count))
        assert torch.equal(compiled(*routed), model(*routed))


def test_a_module_outlives_its_weights_and_its_original(device):
    weight, x = tensor(gaussian(1, 8, 32), device), tensor(gaussian(2, 3, 32), device)
    linear = nn.Linear(weight, recipe="none")
    wanted, twin = linear(x), copy.deepcopy(linear)
    weight.zero_()
    del linear
    gc.collect()
    assert torch.equal(twin(x), wanted) and wanted.any()
    with pytest.raises(TypeError, match="save those that they were made from"):
        torch.save(twin, io.BytesIO())


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype)


def route(ids, shares):
    return nn.Experts(zeros(2, 8, 32), zeros(2, 32, 4))(zeros(3, 32), ids, shares)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: nn.Linear(zeros(4)), r"weight has shape \[4\]; give \[N, K\]"),
        (lambda: nn.Linear([[1.0]]), "weight is a list"),
        (lambda: nn.Linear(zeros(4, 8).float()), "torch.float32; convert it"),
        (lambda: nn.Linear(zeros(4, 8).to("meta")), "weight is on meta"),
        (lambda: nn.Linear(zeros(4, 8) / 0), "NaN or Inf"),
        (lambda: nn.Linear(zeros(4, 8), zeros(5)), r"bias has shape \[5\]; give \[4\]"),
        (lambda: nn.Linear(zeros(4, 8), recipe="int4"), 'recipe "int4" is not known'),
        (lambda: nn.Linear(zeros(4, 8), inputs=4), "inputs is 4"),
        (lambda: nn.Linear(zeros(4, 8), recipe="mxfp4", input_amax=3), "has no tensor scale"),
        (lambda: nn.Linear(zeros(4, 8), kernel="sm90"), "this device has cpu_blas"),
        (lambda: nn.Linear(zeros(4, 8))(zeros(2, 9)), r"x has shape \[2, 9\]; give \[2, 8\]"),
        (lambda: nn.Linear(zeros(4, 8))(zeros(2, 8).half()), "x is torch.float16"),
        (lambda: nn.Linear(zeros(4, 8))(zeros(2, 8).to("meta")), "x is on meta"),
        (lambda: nn.Experts(zeros(2, 7, 32), zeros(2, 32, 3)), r"give \[E, 2I, H\]"),
        (lambda: nn.Experts(zeros(2, 8, 32), zeros(2, 4, 32)), r"give \[2, 32, 4\]"),
        (lambda: nn.Experts(zeros(2, 8, 32), zeros(2, 32, 4), activation="relu"), "one of silu"),
        (lambda: route(zeros(3, 2), zeros(3, 2)), "topk_ids is torch.bfloat16"),
        (lambda: route(zeros(4, 2).int(), zeros(4, 2)), r"give \[3, k\]"),
        (lambda: route(zeros(3, 2).int(), zeros(3, 1)), r"topk_weights .* give \[3, 2\]"),
    ],
)
def test_bad_arguments_raise_value_error(call, words):
    with pytest.raises(ValueError, match=words):
        call()


def fitted(weight, tokens, recipe):
    layer = nn.Linear(weight, recipe=f"{recipe}-gptq", inputs="none", calibration=tokens)
    return layer(torch.eye(weight.shape[1]).to(weight)).T


def test_nvfp4_on_a_gpu_fits_each_row_of_a_tall_matrix_alike(cuda):
    """Its rows are taken in several parts."""
    tokens = torch.from_numpy(correlated_tokens(5, 300, 1024)).to(cuda, torch.bfloat16)
    weight = torch.from_numpy(gaussian(1, 50, 1024)).to(tokens)
    tall = fitted(weight.repeat(1400, 1), tokens, "nvfp4").view(1400, *weight.shape)
    same = (tall == fitted(weight, tokens, "nvfp4")).all(-1).float()
    assert same.mean(1).min() > 0.9


def test_a_linear_layer_is_fitted_to_its_calibration(device):
    tokens = correlated_tokens(5, 5000)
    weight = gaussian(1, 70, tokens.shape[1], size=0.05)
    own, calibration = (torch.from_numpy(x).to(device, torch.bfloat16) for x in (weight, tokens))
    got = fitted(own, calibration, "mxfp4")
    assert_fitted(got.double().cpu().numpy(), gptq(weight, tokens, "mxfp4"))
    assert got.equal(fitted(own, calibration, "mxfp4"))
    with pytest.raises(ValueError, match="needs the `calibration`"):
        nn.Linear(own, recipe="nvfp4-gptq")
