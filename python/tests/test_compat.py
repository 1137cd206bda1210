"""Python's names, arguments and files of each release keep working.

Run as a script, this prints the record of the names for a new release.
"""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import tenon
from tenon import nn, optim
from tenon.nn import functional as F
from tenon.utils import data

RELEASES = Path(__file__).parents[2] / "tests/compat"
MODULES = [
    "tenon",
    "tenon.amp",
    "tenon.autograd",
    "tenon.backend",
    "tenon.distributed",
    "tenon.nn",
    "tenon.nn.functional",
    "tenon.nn.init",
    "tenon.nn.parallel",
    "tenon.nn.utils",
    "tenon.nn.utils.rnn",
    "tenon.optim",
    "tenon.optim.lr_scheduler",
    "tenon.safetensors",
    "tenon.torch",
    "tenon.utils.checkpoint",
    "tenon.utils.data",
]


def arguments(function):
    """Their names in order. A `=` marks a default, and a `*` those that go only by keyword."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        {each.KEYWORD_ONLY: "*", each.VAR_POSITIONAL: "...", each.VAR_KEYWORD: "*..."}.get(
            each.kind, ""
        )
        + each.name
        + "=" * (each.default is not each.empty)
        for each in parameters
        if each.name != "self"
    ]


def is_public(module, name):
    value = getattr(module, name)
    if name.startswith("_") or inspect.ismodule(value) or name in ("TYPE_CHECKING", "annotations"):
        return False
    if hasattr(module, "__all__") and module is not tenon:  # whose names for training come late
        return name in module.__all__
    if hasattr(module, "__path__"):  # a package imports what it offers
        return not callable(value) or getattr(value, "__module__", "").startswith("tenon")
    return getattr(value, "__module__", "") == module.__name__ and callable(value)


def public_names():
    for module in map(import_module, MODULES):
        for name in filter(lambda name: is_public(module, name), dir(module)):
            value = getattr(module, name)
            yield f"{module.__name__}:{name}", value
            for member in sorted(vars(value)) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    yield f"{module.__name__}:{name}.{member}", getattr(value, member)


def breakage(released, current):
    """Why a call that fitted the released arguments may not fit the current ones, if so."""
    required = {each.lstrip("*") for each in released if each[-1] != "="}
    if added := [
        x for x in current if x[-1] != "=" and "." not in x and x.lstrip("*") not in required
    ]:
        return f"needs {added}"
    old, new = ([x.rstrip("=") for x in each] for each in (released, current))
    positional = [each for each in old if each[0] != "*"]
    if new[: len(positional)] != positional:
        return f"no longer starts with {positional}"
    return [each for each in old if each not in new and each.lstrip("*") not in new] or None


@pytest.mark.parametrize(
    "current, breaks",
    [
        ("a b= *c=", False),
        ("a= b= c= d= *e=", False),
        ("a b *c=", True),
        ("b= a *c=", True),
        ("a b=", True),
        ("a b= *c= *d", True),
        ("a *b= *c=", True),
    ],
)
def test_growth_is_told_from_breakage(current, breaks):
    assert bool(breakage(["a", "b=", "*c="], current.split())) == breaks


@pytest.mark.parametrize("release", ["0.2"])
def test_released_names_take_their_arguments(release):
    lines = (RELEASES / release / "python.txt").read_text().splitlines()
    assert len(lines) > 500
    for name, *released in map(str.split, lines):
        assert not breakage(released, arguments(pkgutil.resolve_name(name))), name


def train(seed, steps, saved=None):
    tenon.manual_seed(seed)
    samples = np.arange(88, dtype=np.float32).reshape(22, 4) % 7, np.arange(22) % 3
    net = nn.Sequential(
        nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3)
    )
    optimizer = optim.AdamW(net.to("cpu").parameters(), 0.02)
    loader = data.DataLoader(data.TensorDataset(*samples), 8, shuffle=True)
    parts = [net, optimizer, loader, optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)]
    if saved:
        for part, state in zip(parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        tenon.set_rng_state(saved["random"])
    for _, (x, y) in zip(range(steps), (batch for _ in range(steps) for batch in loader)):
        optimizer.zero_grad()
        F.cross_entropy(net(x), y).backward()
        optimizer.step()
        parts[3].step()
    return {"parts": [each.state_dict() for each in parts], "random": tenon.get_rng_state()}


def test_a_released_training_state_resumes():
    """The file holds one uninterrupted run of `train`, after 4 steps and after 9."""
    early, late = tenon.load(RELEASES / "0.2/python-states.safetensors")
    np.testing.assert_equal(train(1, 0, early), early)
    resumed = train(1, 5, early)["parts"][0]
    for name, expected in late["parts"][0].items():
        np.testing.assert_allclose(resumed[name], expected, atol=1e-5, err_msg=name)


if __name__ == "__main__":
    for name, value in public_names():
        print(name, *arguments(value))
