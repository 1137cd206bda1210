"""What training reads and writes: batches, safetensors, checkpoints and ONNX. And the example."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pairs import assert_same, assert_same_state, torch, twins
from test_compat import train

import tenon
from tenon import nn
from tenon.utils import data

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(22, 4)).astype(np.float32), np.arange(22)


@pytest.mark.parametrize("workers", [0, 2])
def test_each_epoch_has_each_sample_once_in_a_new_order(workers):
    samples = [{"x": x, "y": (int(y), "text")} for x, y in zip(X, Y)]
    loader = data.DataLoader(samples, 8, shuffle=True, num_workers=workers, seed=1)
    quick = data.DataLoader(data.TensorDataset(tenon.tensor(X), Y), 8, shuffle=True, seed=1)
    orders = []
    for _ in range(2):
        batches = list(loader)
        assert [len(each["y"][1]) for each in batches] == [8, 8, 6] and len(loader) == 3
        assert_same([[each["x"], each["y"][0]] for each in batches], list(quick))
        orders.append(tenon.cat([each["y"][0] for each in batches]).tolist())
        assert_same(tenon.cat([each["x"] for each in batches]), X[orders[-1]])
    assert sorted(orders[0]) == sorted(orders[1]) == list(Y) and orders[0] != orders[1]


def test_splits_and_ranks_share_the_samples():
    whole = data.TensorDataset(Y)
    parts = [
        next(iter(data.DataLoader(each, 99)))[0] for each in data.random_split(whole, [0.7, 0.3])
    ]
    assert list(map(len, parts)) == [16, 6] and sorted(tenon.cat(parts).tolist()) == list(Y)
    shares = [data.DistributedSampler(whole, 3, rank) for rank in range(3)]
    assert list(map(len, shares)) == [8] * 3 and {x for each in shares for x in each} == set(Y)
    assert len(list(data.DataLoader(whole, 3, sampler=shares[0], drop_last=True))) == 2


def test_a_checkpoint_resumes_to_the_same_bits(tmp_path):
    tenon.save(train(0, 4), tmp_path / "state")
    resumed, whole = train(1, 4, tenon.load(tmp_path / "state")), train(0, 8)
    assert_same(list(resumed["parts"][0].values()), list(whole["parts"][0].values()), 0)


def test_safetensors_pass_to_and_from_pytorch(tmp_path):
    peer, path = pytest.importorskip("safetensors.torch"), tmp_path / "größe.safetensors"
    ours, theirs = twins(lambda t: t.nn.Sequential(t.nn.Conv1d(2, 3, 2), t.nn.BatchNorm1d(3)))
    ours(X.reshape(11, 2, 4))
    tenon.save(ours.state_dict(), path)
    theirs.load_state_dict(peer.load_file(path))
    assert_same_state(ours, theirs, 0)

    peer.save_file({"a": torch.tensor(X).bfloat16(), "b": torch.zeros(0, 2).bool()}, path)
    assert_same(tenon.load(path)["a"], torch.tensor(X).bfloat16().float())
    tenon.safetensors.save_file({"a": tenon.tensor(X).bfloat16().T, "b": X[::-1]}, path, {"k": "v"})
    assert peer.load_file(path)["a"].equal(torch.tensor(X).bfloat16().T)
    assert_same(tenon.safetensors.load_file(path)["b"], X[::-1])


def test_bad_files_and_objects_are_named_and_lose_nothing(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(FileNotFoundError, match="file"):
        tenon.load(path)
    tenon.save({"a": X, "a.b": 1, 2: [None, (0.5, X[0])]}, path)
    with pytest.raises(ValueError, match="state_dict"):
        tenon.save({"net": nn.ReLU()}, path)
    assert_same(tenon.load(path)[2], [0.5, X[0]])
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(tenon.BadFileError):
        tenon.load(path)
    tenon.safetensors.save_file({"a": X}, path, {"tenon.nest": "2"})
    with pytest.raises(tenon.BadFileError, match="version '2'"):
        tenon.load(path)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(22, 4), nn.BatchNorm1d(3)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.lstm, self.shift = nn.LSTM(4, 2, batch_first=True), tenon.arange(4) / 4

    def forward(self, tokens, x, scale):
        hidden = self.block(self.norm(self.embed(tokens)) + x[:, None] + self.shift)
        return self.lstm(hidden)[0][:, -1].reshape(x.size(0), -1) * scale, hidden.mean(1)


def test_an_exported_model_takes_any_batch(tmp_path):
    runtime, path = pytest.importorskip("onnxruntime"), tmp_path / "net.onnx"
    net, tokens = Classifier().to("cpu"), RANDOM.integers(0, 22, (22, 3))
    net(tokens, X, 2)
    tenon.export(net, (tokens[:2], X[:2], 2), path)
    assert net.training and b"block.linear1.weight" in path.read_bytes()
    expected = [each.numpy() for each in net.eval()(tokens, X, 2)]
    for session in runtime.InferenceSession(path), tenon.InferenceSession(path, device="cpu"):
        for rows in 1, 22:
            outputs = session.run(
                ["output_0", "output_1"], {"tokens": tokens[:rows], "x": X[:rows]}
            )
            assert_same(outputs, [each[:rows] for each in expected], 1e-4)


def test_export_says_what_cannot_stay_open(tmp_path):
    path = tmp_path / "net.onnx"
    with pytest.raises(tenon.Error, match="cannot be read during export"):
        tenon.export(lambda x: x * x.sum().item(), X, path)
    with pytest.raises(NotImplementedError, match="batch"):
        tenon.export(lambda x: sum(x), X, path)
    tenon.export(lambda x: sum(x), X, path, dynamic_batch=False, input_names=["rows"])
    assert_same(tenon.InferenceSession(path).run(None, {"rows": X}), X.sum(0), 1e-5)


def test_the_lenet_example_learns(tmp_path):
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.exists() and "TENON_TEST_ALL_BACKENDS" not in os.environ:
        pytest.skip("dataset-fashion-mnist is not installed")
    script = Path(__file__).parents[2] / "docs/examples/python/lenet.py"
    options = ["--device=cpu", "--epochs=2", "--samples=6000", f"--export={tmp_path / 'net'}"]
    printed = subprocess.check_output([sys.executable, script, *options], text=True)
    accuracy = float(re.findall(r"accuracy (.*)", printed)[-1])
    images = data.read_idx(folder / "t10k-images-idx3-ubyte.gz")[:, None]
    logits = tenon.InferenceSession(tmp_path / "net", device="cpu").run(None, {"images": images})[0]
    right = logits.argmax(1) == data.read_idx(folder / "t10k-labels-idx1-ubyte.gz")
    assert accuracy > 0.65 and right.mean() == pytest.approx(accuracy, abs=1e-3)


def test_a_generator_of_its_own_fixes_the_splits_and_orders():
    def orders(global_seed):
        tenon.manual_seed(global_seed)
        own, data = tenon.Generator().manual_seed(42), tenon.utils.data
        samples = data.ConcatDataset(data.random_split(range(20), [15, 0, 5], generator=own))
        loaders = [
            data.DataLoader(samples, 20, True, generator=own, num_workers=1, prefetch_factor=1),
            data.DataLoader(samples, 20, sampler=data.RandomSampler(samples, generator=own)),
        ]
        return [batch.tolist() for loader in loaders * 2 for batch in loader]

    first = orders(1)
    assert first == orders(2) and len(set(map(tuple, first))) == 4
    assert all(sorted(order) == list(range(20)) for order in first)


def test_load_takes_pytorch_s_arguments(tmp_path):
    tenon.save({"epoch": 3}, tmp_path / "run.pth")
    assert tenon.load(tmp_path / "run.pth", map_location="cpu", weights_only=True) == {"epoch": 3}
