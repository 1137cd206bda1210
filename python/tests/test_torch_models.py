"""torchvision's and Hugging Face's models, unchanged, and the example that fine-tunes one."""

import copy
import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
import torchvision
import transformers
from torch.nn.utils import parameters_to_vector

from tenon.torch import compile_step

SIZES = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
EXAMPLE = Path(__file__).parents[2] / "docs/examples/python/finetune.py"
FULL = "TENON_TEST_FULL" in os.environ


def resnet():
    def loss_fn(model, x, y):
        return torch.nn.functional.cross_entropy(model(x), y)

    batch = {"x": torch.randn(4, 3, 64, 64), "y": torch.arange(4)}
    return torchvision.models.resnet18(num_classes=4), loss_fn, batch


def gpt2(dropout=0.0):
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**SIZES, **rates))
    tokens = torch.randint(64, (4, 12))
    return (
        model,
        lambda model, **batch: model(**batch).loss,
        {"input_ids": tokens, "labels": tokens},
    )


def bert(dropout=0.0):
    rates = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), dropout)
    settings = transformers.BertConfig(**SIZES, **rates, intermediate_size=64)
    tokens, mask = (
        torch.randint(64, (4, 12)),
        torch.arange(12) < torch.tensor([[12], [9], [5], [2]]),
    )
    batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": tokens}
    return transformers.BertForMaskedLM(settings), lambda model, **batch: model(**batch)[0], batch


def train_both(model, loss_fn, batch, device, optimizer, rate, steps):
    """Gives PyTorch's copy of the model, and its losses and Tenon's."""
    twin, expected = copy.deepcopy(model), []
    own = optimizer(twin.parameters(), rate)
    for _ in range(steps):
        own.zero_grad()
        loss = loss_fn(twin, **batch)
        loss.backward()
        own.step()
        expected.append(loss.item())
    step = compile_step(model, loss_fn, optimizer(model.parameters(), rate), device, strict=True)
    actual = [float(step(**batch)) for _ in range(steps)]
    step.sync()
    return twin, expected, actual


@pytest.mark.parametrize("make", [resnet, gpt2, bert])
def test_five_steps_end_within_a_hundredth_of_pytorchs_change(make, device):
    if device != "cpu" and make is not bert and not FULL:
        pytest.skip("compiling its kernels is slow; set TENON_TEST_FULL")
    torch.manual_seed(1)
    model, loss_fn, batch = make()
    start = parameters_to_vector(model.parameters())
    # At 1e-3, PyTorch's own ResNet ends up to 2% off if only the last bits of its input differ.
    rate = 1e-5 if make is resnet else 1e-3
    twin, _, _ = train_both(model, loss_fn, batch, device, torch.optim.SGD, rate, 5)
    expected, actual = (parameters_to_vector(each.parameters()) for each in (twin, model))
    assert (actual - expected).norm() < 0.01 * (expected - start).norm()
    torch.testing.assert_close([*model.buffers()], [*twin.buffers()], rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("make", [gpt2, bert])
def test_with_dropout_they_learn_as_well(make):
    torch.manual_seed(0)
    _, expected, actual = train_both(*make(0.1), "cpu", torch.optim.AdamW, 3e-3, 50)
    assert sum(expected[-10:]) < sum(expected[:10]) / 2
    assert sum(actual[-10:]) == pytest.approx(sum(expected[-10:]), rel=0.05)


def test_gpt2_compiles_to_the_fused_primitives():
    model, loss_fn, batch = gpt2()
    step = compile_step(model, loss_fn, torch.optim.AdamW(model.parameters()), "cpu", "bf16")
    step(**batch, attention_mask=torch.ones(4, 12))
    plan = step.explain()
    assert plan.count(" attention:") == plan.count(" attention_backprop:") == 2
    assert "gelu_tanh" in plan and "pow" not in plan and "bf16[48, 64], i64[48]" in plan


def test_the_example_learns_and_saves(tmp_path, monkeypatch, capsys):
    things = ["film", "soup", "hotel", "book", "music", "trip"]
    words = {"superb": "good", "lovely": "good", "awful": "bad", "poor": "bad"}
    rows = [
        f'"{thing}, {"so " * 20 * (thing == "trip")}{word}",{words[word]}'
        for thing in things
        for word in words
    ]
    (tmp_path / "data.csv").write_text("\n".join(["text,label", *rows * 2]))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *things, *words]
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(vocabulary)})
    for part in tokenizer, bert(0.1)[0]:
        part.save_pretrained(tmp_path / "base")

    options = "data.csv --model base --save tuned --device cpu --epochs 12 --batch 11 --rate 5e-3"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["finetune.py", *options.split()])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "accuracy 100%" in capsys.readouterr().out.splitlines()[-1]
    classify = transformers.pipeline("text-classification", "tuned", device="cpu")
    assert [it["label"] for it in classify(["soup, lovely", "book, awful"])] == ["good", "bad"]
