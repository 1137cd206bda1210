"""The layers and their functions against PyTorch's: results, gradients, names and first values."""

import copy
import re

import numpy as np
import pytest
from pairs import assert_same, assert_same_state, torch, twins, values_and_gradients

import tenon
from tenon import nn

RANDOM = np.random.default_rng(0)
ARRAYS = {
    "rows": RANDOM.normal(size=(5, 4)),
    "line": RANDOM.normal(size=(3, 4, 8)),
    "image": RANDOM.normal(size=(2, 4, 7, 6)),
    "volume": RANDOM.normal(size=(2, 4, 4, 5, 4)),
    "labels": np.array([1, 3, 0, 3, 2]),
}

# A layer m, and after the bar what is computed from it and the arrays.
CASES = """
nn.Linear(8, 3) | m(line), m(line[0, 0])
nn.Linear(4, 2, bias=False) | m(rows), m(rows[:0])
nn.Embedding(4, 3, padding_idx=-1) | m(labels), m(labels[:4].view(2, 2).int())
nn.Conv1d(4, 6, 3, stride=2, padding=1, groups=2) | m(line), m(line[0])
nn.Conv2d(4, 3, (2, 3), padding="same", dilation=(1, 2), bias=False) | m(image)
nn.Conv2d(4, 4, 3, padding=(1, 2), padding_mode="reflect") | m(image)
nn.Conv3d(4, 2, 2) | m(volume)
nn.ConvTranspose1d(4, 2, 3, dilation=2) | m(line)
nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2) | m(image)
nn.MaxPool2d(3, 2, 1, ceil_mode=True) | m(image), F.max_pool1d(line, 2), F.max_pool3d(volume, 2)
nn.AvgPool2d(3, 2, 1) | m(image), F.avg_pool1d(line, 3, 2, 1, count_include_pad=False)
nn.AdaptiveAvgPool2d((3, None))
    | m(image), F.adaptive_avg_pool2d(image, 1), F.adaptive_max_pool1d(line, 4)
nn.Upsample(scale_factor=1.5) | m(image), F.interpolate(image, (9, 4), mode="bilinear")
nn.Upsample(11, mode="linear", align_corners=True)
    | m(line), F.interpolate(line, 5, mode="nearest-exact")
nn.Identity()
    | F.pad(image, (1, 2, -1, 3), value=2), F.pad(line, (2, 1), "circular"), F.pad(image, (1, 1,
      0, 2), "replicate")
nn.Identity() | F.grid_sample(image, image[..., :2], padding_mode="reflection", align_corners=False)
nn.PixelShuffle(2) | m(image), nn.ReflectionPad2d(2)(image), nn.ReplicationPad2d((1, 0, 2, 1))(line)
nn.BatchNorm1d(4) | m(rows), m(line)
nn.BatchNorm2d(4, momentum=None) | m(image), m(image * 2)
nn.BatchNorm2d(4).eval() | m(image)
nn.BatchNorm3d(4, affine=False, track_running_stats=False).eval() | m(volume)
nn.LayerNorm([7, 6]) | m(image), F.layer_norm(line, [8])
nn.RMSNorm(8) | m(line), F.normalize(rows), F.cosine_similarity(rows, rows[:1])
nn.GroupNorm(2, 4) | m(image), nn.InstanceNorm2d(4)(image)
nn.PReLU(4) | m(image), F.glu(rows), F.gelu(rows, approximate="tanh"), nn.Softplus(2)(rows)
nn.Sequential(nn.LeakyReLU(0.2), nn.ELU(), nn.GELU(), nn.SiLU(), nn.Mish(), nn.Tanh()) | m(line)
nn.Sequential(nn.Hardswish(), nn.Hardtanh(), nn.ReLU6(), nn.LogSigmoid(), nn.Softmax(1)) | m(line)
nn.Sequential(nn.Flatten(), nn.Linear(32, 6), nn.ReLU(True), nn.Unflatten(1, (2, 3))) | m(line)
nn.LSTM(8, 3, 2, bidirectional=True) | m(line), m(line[:, 0])
nn.LSTM(8, 5, batch_first=True, proj_size=2) | m(line, (line[:1, :3, :2], line[:1, 1:, :5]))
nn.GRU(8, 3, 2, bias=False) | m(line, line[:2, :, :3])
nn.GRU(8, 3, bidirectional=True)
    | (lambda y, h: (rnn.pad_packed_sequence(y)[0], h))(*m(rnn.pack_padded_sequence(line, [2, 3,
      1, 3], enforce_sorted=False)))
nn.RNN(8, 3, 1, "relu") | m(line)
nn.LSTMCell(4, 3) | m(rows, m(rows)), m(rows[0])
nn.GRUCell(4, 4) | m(rows, rows)
nn.RNNCell(4, 2) | m(rows)
nn.MultiheadAttention(8, 2)
    | m(line, line, line), m(line[:2], line, line * 2, attn_mask=line[0, :2, :3])
nn.MultiheadAttention(8, 2, kdim=3, vdim=5) | m(line[:2], line[..., :3], line[..., 3:])
nn.MultiheadAttention(8, 4, batch_first=True)
    | m(line, line, line, t.eye(3, 4) > 0, False, t.ones(4, 4).triu(1) > 0)
nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 6, 0, "gelu"), 2)
    | m(line, t.ones(3, 3).triu(1) > 0, is_causal=True)
nn.TransformerDecoderLayer(8, 2, 6, 0, norm_first=True) | m(line[:2], line)
nn.Transformer(8, 2, 1, 2, 6, 0, batch_first=True)
    | m(line, line[:, :3], tgt_mask=m.generate_square_subsequent_mask(3, dtype=line.dtype))
nn.Identity()
    | F.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], is_causal=True,
      scale=0.3, enable_gqa=True)
nn.Identity()
    | F.scaled_dot_product_attention(line, line, line, line[0, :, :4] > -1), F.one_hot(labels)
nn.CrossEntropyLoss(ignore_index=3, label_smoothing=0.1)
    | m(rows, labels), F.cross_entropy(rows[0], labels[0])
nn.CrossEntropyLoss(t.arange(4.0), label_smoothing=0.2) | m(rows, labels), m(rows, rows.softmax(1))
nn.CrossEntropyLoss(reduction="none") | m(line, line.argmin(1)), m(line, line.softmax(1))
nn.NLLLoss(t.arange(4.0), ignore_index=1)
    | m(rows, labels), F.nll_loss(rows, labels, reduction="sum")
nn.MSELoss() | m(rows, rows[0].expand(5, 4)), nn.L1Loss(reduction="none")(rows, rows * 2)
nn.HuberLoss(delta=0.5) | m(rows, rows * 2), nn.SmoothL1Loss(beta=0.5)(rows, rows * 2)
nn.BCEWithLogitsLoss(pos_weight=t.arange(4.0)) | m(rows * 30, rows.cos().square())
nn.BCELoss(t.arange(4.0)) | m(rows.sigmoid(), (rows > 1).double())
nn.KLDivLoss(reduction="batchmean") | m(rows, rows.softmax(1))
"""


def names_of(t):
    return {"t": t, "nn": t.nn, "F": t.nn.functional, "rnn": t.nn.utils.rnn}


def compare(case, device, dtype, tolerance):
    layer, computed = case.split(" | ")
    modules = twins(lambda t: eval(layer, names_of(t)), device, dtype)
    arrays = [each.astype(dtype) if each.dtype.kind == "f" else each for each in ARRAYS.values()]
    results = []
    for t, m in zip((tenon, torch), modules):
        function = eval(f"lambda {', '.join(ARRAYS)}: ({computed})", {**names_of(t), "m": m})
        results.append(values_and_gradients(t, function, arrays, list(m.parameters())))
    assert_same(*results, tolerance)
    assert_same_state(*modules, tolerance)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", re.sub(r"\n +", " ", CASES).strip().splitlines())
def test_layers_are_pytorch_s(case):
    compare(case, "cpu", "float64", 1e-9)


def test_a_sample_on_each_device(device):
    layers = (
        "nn.Conv2d(4, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 4)"
    )
    compare(
        f"nn.Sequential({layers}) | F.cross_entropy(m(image), labels[:2])", device, "float32", 1e-4
    )


@pytest.mark.parametrize(
    "layer",
    [
        "nn.Linear(50, 900)",
        "nn.Conv2d(8, 900, 3, groups=2)",
        "nn.ConvTranspose2d(6, 900, 3)",
        "nn.Embedding(900, 9)",
        "nn.BatchNorm1d(4)",
        "nn.LSTM(9, 200)",
        "nn.MultiheadAttention(90, 2)",
        "nn.init.kaiming_normal_(t.empty(90, 20, 3), mode='fan_out', nonlinearity='relu')",
        "nn.init.kaiming_uniform_(t.empty(90, 50), 0.3)",
        "nn.init.xavier_normal_(t.empty(90, 50), nn.init.calculate_gain('tanh'))",
        "nn.init.trunc_normal_(t.empty(90, 50), 0.5)",
        "nn.init.orthogonal_(t.empty(50, 90), 2)",
    ],
)
def test_first_values_have_pytorch_s_distributions(layer):
    def quantiles(t):
        t.manual_seed(0)
        made = eval(layer, names_of(t))
        tensors = made.state_dict().values() if isinstance(made, t.nn.Module) else [made]
        return [np.quantile(np.asarray(each), [0.1, 0.5, 0.9]) for each in tensors]

    assert_same(quantiles(tenon), quantiles(tenon), 0)
    for ours, theirs in zip(quantiles(tenon), quantiles(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.08 * np.ptp(theirs))


def test_the_library_s_own_layers_follow_their_formulas():
    x, silu = ARRAYS["rows"], lambda x: x / (1 + np.exp(-x))
    feed, sparse = nn.SwiGLUFeedForward(4, 6).double(), nn.SparseLinear(9, 3).double()
    gate, up, down = feed.state_dict().values()
    assert_same(feed(x), silu(x @ gate.T) * (x @ up.T) @ down.T)
    table, bias = sparse.state_dict().values()
    assert_same(sparse(np.array([[8, 2, -1]])), table[None, 8] + table[2] + bias)
    turned = (x[:, :2] + 1j * x[:, 2:]) * np.exp(1j * np.arange(5)[:, None] * [1, 0.01])
    assert_same(nn.functional.rotary(x, np.arange(5)), np.hstack([turned.real, turned.imag]), 1e-6)


def test_dropout_scales_what_it_keeps_and_rests_in_evaluation():
    layer, x = nn.Dropout(0.25), tenon.ones(100, 100, requires_grad=True)
    y = layer(x)
    values = y.numpy()
    y.sum().backward()
    assert_same(x.grad, values)
    assert set(values.flat) == {0, np.float32(4 / 3)} and abs(values.mean() - 1) < 0.03
    assert not np.array_equal(layer(x), values) and tenon.equal(layer.eval()(x), x)
    channels = nn.Dropout2d()(tenon.ones(9, 9, 2, 2)).flatten(2)
    assert tenon.equal(channels.amin(2), channels.amax(2)) and 0 < channels.mean() < 2


def tree(t):
    class Tree(t.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = t.nn.ModuleList([t.nn.Linear(2, 2)])
            self.blocks.append(t.nn.Sequential(t.nn.ReLU(), t.nn.BatchNorm1d(2)))
            self.blocks.insert(0, t.nn.Linear(2, 2, bias=False))
            self.heads = t.nn.ModuleDict({"b": t.nn.Linear(2, 2), "a": self.blocks[1]})
            self.heads["b"].weight = self.blocks[0].weight
            self.scales = t.nn.ParameterList([t.ones(1), t.nn.Parameter(t.ones(2))])
            self.register_buffer("mask", t.ones(2).bool())
            self.register_buffer("table", t.ones(2), persistent=False)
            self.shift = t.nn.Parameter(t.zeros(2))

    return Tree()


def test_containers_and_ties_have_pytorch_s_names():
    ours, theirs = twins(tree)
    ours = copy.deepcopy(ours)
    assert_same_state(ours, theirs)
    for walk in "named_parameters", "named_buffers", "named_modules", "named_children":
        assert list(dict(getattr(ours, walk)())) == list(dict(getattr(theirs, walk)()))
    assert ours.heads["b"].weight is ours.blocks[0].weight and len(ours.blocks[1:]) == 2
    assert not any(each.training for each in ours.eval().modules())


def test_hooks_resetting_and_padding():
    def run(t, net):
        seen, x = [], t.tensor(ARRAYS["rows"])
        hook = net[0].register_forward_hook(lambda _, given, y: seen.append(given) or y * 2)
        doubled = net(x)
        hook.remove()
        net[1].reset_parameters()
        return seen, doubled, net(x), t.nn.utils.rnn.pad_sequence([x[:2], x], padding_value=7)

    nets = twins(lambda t: t.nn.Sequential(t.nn.Linear(4, 3), t.nn.BatchNorm1d(3)))
    assert_same(*map(run, (tenon, torch), nets))
    assert_same_state(*nets)


def test_a_state_that_does_not_fit_is_refused_whole():
    net = tree(tenon)
    before = net.state_dict()
    state = {name: each + 1 for name, each in before.items() if name != "shift"} | {"extra": 0}
    with pytest.raises(ValueError, match=r"scales.0 is \(3,\).*missing: shift.*unexpected: extra"):
        net.load_state_dict(state | {"scales.0": np.ones(3)})
    assert_same(list(net.state_dict().values()), list(before.values()))
    assert net.load_state_dict(state, strict=False) == (["shift"], ["extra"])
    assert net.scales[0].item() == 2


def test_a_module_takes_arrays_of_any_type_and_moves_with_its_values(device):
    net = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    first = net(ARRAYS["rows"])
    first.square().sum().backward()
    state, gradient = net.state_dict(), net[0].weight.grad.numpy()
    net.to(device)
    assert first.dtype == tenon.float32 and net[0].weight.device == device
    assert_same([*net.state_dict().values(), net[0].weight.grad], [*state.values(), gradient], 0)


def test_autocast_has_pytorch_s_types():
    def run(t, net):
        with t.autocast("cpu", dtype=t.bfloat16):
            hidden = net(t.tensor(ARRAYS["image"], dtype=t.float32))
            loss = t.nn.functional.cross_entropy(hidden, t.tensor([1, 0]))
        loss.backward()
        assert (hidden.dtype, loss.dtype) == (t.bfloat16, t.float32)
        return loss, [each.grad for each in net.parameters()]

    layers = "nn.Conv2d(4, 3, 3, bias=False), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(60, 4)"
    ours, theirs = twins(lambda t: eval(f"nn.Sequential({layers})", names_of(t)), dtype="float32")
    assert_same(run(tenon, ours), run(torch, theirs), 0.03)


def test_an_argument_that_a_layer_lacks_is_named():
    with pytest.raises(TypeError, match="layer has no argument 'max_norm'"):
        nn.Embedding(3, 2, max_norm=1)
