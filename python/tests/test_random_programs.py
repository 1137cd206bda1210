"""Random functions of weights, views, gradients and steps: plain, compiled, and in PyTorch."""

import random
import re

import numpy as np
import pytest
from pairs import assert_same, torch

import tenon

# A is any tensor, D one without a gradient, W a weight and O an optimiser. N and M are new names,
# without and with a gradient. Factors are cloned, as PyTorch keeps them by reference.
STATEMENTS = """
M = (A.clone() * A.clone() + number).sin()
M = (A.clone() @ A.clone().T + A).tanh()
N = A.detach().clone()
N = D.T
N = W.detach()
N = x * 0 if W.grad is None else W.grad.clone()
D.data[:, 1] *= 0.5
D.data.copy_(A.detach().cos())
W.data.mul_(0.75)
W.grad is None or W.grad.mul_(0.5)
(A.clone() * W.clone()).sum().backward(retain_graph=True)
(A.clone() * W.clone()).sum().backward(retain_graph=True)
O.step()
O.zero_grad()
O.zero_grad(set_to_none=False)
""".strip().splitlines()
READ = "A.detach().numpy()"


def write_function(chooser, name, statements):
    plain = ["x", "first", "second", "buffer"]
    names = {"D": plain, "A": [*plain, "w0", "w1"], "W": ["w0", "w1"], "O": ["o0", "o1"]}
    lines = [f"def {name}(x, number):"]
    chosen = chooser.choices(statements, k=chooser.randrange(3, 14))
    for at, statement in enumerate([*chosen, "return A.detach() * 1, A.detach() * 1"]):
        names["M"] = names["N"] = [f"t{at}"]
        line = statement.replace("W", chooser.choice(names["W"]))
        lines.append(re.sub(r"\b[ADOMN]\b", lambda found: chooser.choice(names[found[0]]), line))
        names["A"] += [f"t{at}"] * (statement[0] in "MN")
        names["D"] += [f"t{at}"] * (statement[0] == "N")
    return "\n    ".join(lines) + "\n"


def run(t, source, wrap):
    numbers = np.random.default_rng(0)

    def draw():
        return t.tensor(numbers.normal(size=(3, 3)))

    weights, module = [t.nn.Parameter(draw()) for _ in range(2)], t.nn.Module()
    module.register_buffer("buffer", draw())
    tensors = dict(first=draw(), second=draw(), buffer=module.buffer, w0=weights[0], w1=weights[1])
    scope = dict(
        tensors, o0=t.optim.SGD(weights[:1], 0.125, 0.5), o1=t.optim.SGD(weights[1:], 0.25)
    )
    exec(source, scope)
    function, results = wrap(scope["function"]), []
    for call in range(6):
        results += function(draw(), 0.5 + (call > 3))
        results += scope["between"](draw(), call) if call in (2, 3) else [weights[0].clone()]
    return results, list(tensors.values()), [each.grad for each in weights]


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_agree(seed):
    chooser, reads = random.Random(seed), seed % 3 == 0
    source = write_function(chooser, "function", STATEMENTS + [READ] * 2 * reads)
    source += write_function(chooser, "between", [*STATEMENTS, READ])
    print(source)
    expected = run(torch, source, lambda function: function)
    assert_same(run(tenon, source, lambda function: function), expected, 1e-7)
    if not reads:
        assert_same(run(tenon, source, tenon.compile), expected, 1e-7)
