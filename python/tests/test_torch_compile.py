"""The backend of torch.compile."""

import importlib.metadata

import pytest
import torch
from torch import nn

import tenon.torch


def compiled(model, device="cpu", **options):
    torch.compiler.reset()
    return torch.compile(model, backend=tenon.torch.backend, options={"device": device, **options})


def test_the_name_is_an_entry_point():
    if not importlib.metadata.entry_points(group="torch_dynamo_backends", name="tenon"):
        pytest.skip("the package is not installed")
    double = torch.compile(lambda x: x * 2, backend="tenon", options={"device": "cpu"})
    assert double(torch.ones(2)).tolist() == [2, 2]


def test_shapes_and_weights_may_change(device):
    model = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.ReLU()).eval()
    fast = compiled(model, device)
    for size in (2, 2, 5, 7)[: 4 if device == "cpu" else 2]:
        x = torch.randn(size, 4)
        with torch.inference_mode():
            torch.testing.assert_close(fast(x), model(x))
        with torch.no_grad():
            model[0].weight.neg_()
            model[1].running_mean.add_(0.1)


def test_graph_breaks_writes_in_place_and_autocast():
    def function(norm, x, scale):
        x[0] *= scale
        y = norm(x).t()
        return {"y": y @ x if y.sum() > -1 else y, "rows": len(x), "best": y.argmax(0)}

    x, results = torch.randn(3, 4), []
    for each in function, compiled(function):
        norm, own = nn.BatchNorm1d(4), x.clone()
        with torch.no_grad(), torch.autocast("cpu"):
            results.append([each(norm, own, 2.0), each(norm, own, 3.0), own, norm.state_dict()])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("is_modern", [False, True])
def test_the_fast_paths_of_transformer_layers(is_modern):
    options = {"activation": "gelu", "norm_first": True} if is_modern else {}
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()

    def function(x, padding):
        causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if is_modern else None
        return layer(x), layer(x, causal, padding), layer.self_attn(x, x, x, padding)

    arguments = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        torch.testing.assert_close(compiled(function)(*arguments), function(*arguments))


def test_what_it_cannot_do_says_why():
    with pytest.raises(NotImplementedError, match="train with compile_step"):
        compiled(nn.Linear(2, 2))(torch.ones(2)).sum().backward()
    with pytest.raises(NotImplementedError, match="lgamma.*erfinv"):
        compiled(lambda x: x.lgamma().erfinv())(torch.ones(2))
    with pytest.raises(RuntimeError, match="not devise"):
        compiled(nn.ReLU(), devise="cpu")(torch.ones(2))
