"""What the tests of training share: the same code run by Tenon and by PyTorch."""

import numpy as np
import pytest

import tenon
from tenon._lazy.program import Program

torch = pytest.importorskip("torch")


def as_array(value):
    return value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)


def flat(value):
    if isinstance(value, tuple | list):
        return [leaf for each in value for leaf in flat(each)]
    return [] if value is None else [value]


def assert_same(ours, theirs, tolerance=1e-9):
    ours, theirs = flat(ours), flat(theirs)
    assert len(ours) == len(theirs)
    for our, their in zip(map(as_array, ours), map(as_array, theirs)):
        assert (our.dtype, our.shape) == (their.dtype, their.shape)
        np.testing.assert_allclose(our, their, rtol=tolerance, atol=tolerance)


def assert_same_state(ours, theirs, tolerance=1e-9):
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert list(ours) == list(theirs)
    assert_same(list(ours.values()), list(theirs.values()), tolerance)


def values_and_gradients(library, function, arrays, weights=()):
    """The results, and the gradients of a random sum of them by the arrays and the weights."""
    inputs = [library.tensor(each, requires_grad=each.dtype.kind == "f") for each in arrays]
    results = flat(function(*inputs))
    random = np.random.default_rng(1)
    terms = [
        (each * library.tensor(random.normal(size=each.shape), dtype=each.dtype)).sum()
        for each in results
        if each.requires_grad
    ]
    if terms:
        sum(terms).backward()
    return results, [each.grad for each in (*inputs, *weights)]


def twins(make, device="cpu", dtype="float64"):
    """make(library) for both libraries, with PyTorch's first values."""
    torch.manual_seed(0)
    theirs = make(torch).to(getattr(torch, dtype))
    ours = make(tenon).to(device, getattr(tenon, dtype))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


class Work:
    """Counts the runs and the new plans from when it is made."""

    def __init__(self, monkeypatch):
        self.runs = self.plans = 0
        run, build = Program.run, tenon._lazy.program.build

        def counted_run(program, values):
            self.runs += 1
            return run(program, values)

        def counted_build(graph, instructions):
            self.plans += 1
            build(graph, instructions)

        monkeypatch.setattr(Program, "run", counted_run)
        monkeypatch.setattr(tenon._lazy.program, "build", counted_build)
