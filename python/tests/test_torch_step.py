"""compile_step against PyTorch's own training, on models that show one matter each."""

import copy
import dataclasses
import gc
import random
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim

import tenon
from tenon.torch import compile_step


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp(*between):
    return nn.Sequential(nn.Linear(6, 8), *between, nn.Tanh(), nn.Linear(8, 3))


def classify(model, x, y):
    return F.cross_entropy(model(x), y)


def batch_of(size=5):
    return torch.randn(size, 6), torch.randint(3, (size,))


def sgd(model):
    return optim.SGD(model.parameters(), 0.1, momentum=0.9)


def adamw(model):
    return optim.AdamW(model.parameters(), 0.01, weight_decay=0.1, eps=1e-4)


class Twins:
    """One model, trained by PyTorch and by Tenon."""

    def __init__(self, model, loss_fn=classify, optimizer=sgd, device="cpu", **options):
        self.models = [copy.deepcopy(model), model]
        self.optimizers = [optimizer(each) for each in self.models]
        self.loss_fn, self.traces, self.most_norm = loss_fn, 0, options.get("max_grad_norm")

        def counted(*args, **kwargs):
            self.traces += 1
            return loss_fn(*args, **kwargs)

        self.step = compile_step(model, counted, self.optimizers[1], device, **options)

    def __call__(self, *args, **kwargs):
        generator = torch.get_rng_state()
        actual = float(self.step(*args, **kwargs))
        torch.set_rng_state(generator)
        self.optimizers[0].zero_grad()
        expected = self.loss_fn(self.models[0], *args, **kwargs)
        expected.backward()
        if self.most_norm:
            nn.utils.clip_grad_norm_(self.models[0].parameters(), self.most_norm)
        self.optimizers[0].step()
        assert actual == pytest.approx(expected.item(), rel=1e-4, abs=1e-6)

    def agree(self, steps=0):
        for _ in range(steps):
            self(*batch_of())
        self.step.sync()
        for expected, actual in (
            [each.state_dict() for each in self.models],
            [each.state_dict()["state"] for each in self.optimizers],
        ):
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-6)


def in_groups(model):
    first = {"params": model[0].parameters(), "lr": 0.02, "betas": (0.5, 0.9), "weight_decay": 0}
    return optim.AdamW([first, {"params": model[-1].parameters(), "amsgrad": True}], 0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda m: optim.SGD(m.parameters(), 0.1),
        lambda m: optim.SGD(m.parameters(), 0.1, 0.8, weight_decay=0.1, nesterov=True),
        lambda m: optim.SGD(m.parameters(), 0.1, 0.8, 0.3, 0.1, maximize=True),
        lambda m: optim.Adam(m.parameters(), 0.01, (0.8, 0.5), 1e-3, 0.1, amsgrad=True),
        lambda m: optim.Adam(m.parameters(), 0.01, weight_decay=0.1, decoupled_weight_decay=True),
        lambda m: optim.AdamW(m.parameters(), torch.tensor(0.01), maximize=True),
        in_groups,
    ],
)
def test_optimizers_and_their_state_in_both_directions(make):
    twins = Twins(mlp(), optimizer=make)
    twins.agree(steps=3)
    again = Twins(mlp(), optimizer=make)
    again.agree(steps=1)
    for model, optimizer in zip(again.models, again.optimizers):
        model.load_state_dict(twins.models[1].state_dict())
        optimizer.load_state_dict(copy.deepcopy(twins.optimizers[1].state_dict()))
    again.agree(steps=2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [sgd, adamw])
def test_a_scheduler_changes_rate_and_momentum_without_new_plans(make):
    twins = Twins(mlp(), optimizer=make)
    schedulers = [optim.lr_scheduler.OneCycleLR(each, 0.05, 10) for each in twins.optimizers]
    for _ in range(8):
        twins(*batch_of())
        for scheduler in schedulers:
            scheduler.step()
    twins.agree()
    assert twins.traces <= 2


def test_settings_and_groups_that_change_by_hand():
    twins = Twins(mlp(), optimizer=lambda m: optim.AdamW(m[0].parameters(), torch.tensor(0.01)))
    twins.agree(steps=2)
    for optimizer in twins.optimizers:
        optimizer.param_groups[0]["lr"].mul_(3)
    twins.agree(steps=2)
    assert twins.traces == 1
    for model, optimizer in zip(twins.models, twins.optimizers):
        optimizer.param_groups[0]["weight_decay"] = 0.5
        optimizer.add_param_group({"params": model[-1].parameters(), "lr": 0.02})
    twins.agree(steps=2)


def test_clipping_spans_the_groups():
    Twins(mlp(), optimizer=in_groups, max_grad_norm=0.3).agree(steps=4)


def test_tied_frozen_and_unused_weights():
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 3))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad = False
    model.unused = nn.Parameter(torch.ones(2))
    twins = Twins(model, optimizer=adamw)
    twins.agree(steps=3)
    for each in twins.models:
        each[0].bias.requires_grad, each[3].weight.requires_grad = True, False
    twins.agree(steps=3)
    assert model[1].weight is model[0].weight and model.unused not in twins.optimizers[1].state


@pytest.mark.parametrize("momentum", [0.3, None])
def test_batch_norm_modes_and_shapes(momentum):
    twins = Twins(mlp(nn.BatchNorm1d(8, momentum=momentum)))
    for size, is_training in (5, True), (5, True), (5, False), (3, True), (5, True):
        for model in twins.models:
            model[1].train(is_training)
        twins(*batch_of(size))
    twins.agree()
    assert twins.traces == 3


def test_dropout_draws_new_masks_and_follows_the_seed():
    def losses():
        torch.manual_seed(1)
        model = nn.Sequential(nn.Dropout(0.25), nn.Linear(4000, 1, bias=False))
        nn.init.constant_(model[1].weight, 1 / 4000)
        step = compile_step(model, lambda m, x: m(x).sum(), optim.SGD(model.parameters(), 0), "cpu")
        kept = [step(torch.ones(4000)) for _ in range(4)]
        model.eval()
        return [*map(float, kept)], float(step(torch.ones(4000)))

    drawn, plain = losses()
    assert len(set(drawn)) == 4 and drawn == pytest.approx([1] * 4, abs=0.04)
    assert plain == pytest.approx(1, abs=1e-5) and losses()[0] == drawn


@dataclasses.dataclass
class Pair:
    x: torch.Tensor
    y: torch.Tensor


def test_batches_as_people_have_them():
    def loss_fn(model, data, scale=1.0, names=()):
        return classify(model, *(vars(data) if isinstance(data, Pair) else data).values()) * scale

    twins = Twins(mlp(), loss_fn)
    x, y = batch_of()
    twins({"x": x, "y": y})
    twins(data={"x": x.t().contiguous().t(), "y": y}, scale=2, names=["a"])
    twins(Pair(x, y), scale=torch.tensor(0.5))
    twins.agree()
    arrays = {"x": x.double().numpy()[::-1], "y": np.flip(y.numpy())}
    expected = classify(twins.models[0], x, y).item()
    assert float(twins.step(arrays)) == pytest.approx(expected, rel=1e-5)
    twins.step.sync()
    expected, traces = classify(twins.models[1], x, y).item(), twins.traces
    own = {"x": tenon.tensor(x), "y": tenon.tensor(y)}
    assert float(twins.step(own)) == pytest.approx(expected, rel=1e-5) and twins.traces == traces


def test_a_model_inside_torch_compile_follows_its_mode():
    inner, batch = mlp(nn.BatchNorm1d(8)), batch_of()
    model = torch.compile(inner, backend="tenon")
    step = compile_step(model, classify, optim.SGD(model.parameters(), 0), "cpu")
    for is_training in False, True:
        model.train(is_training)
        assert float(step(*batch)) == pytest.approx(classify(inner, *batch).item(), rel=1e-5)


def test_branches_and_sizes_that_depend_on_the_batch():
    def loss_fn(model, x, y):
        chosen = y != 0
        return classify(model, x[chosen], y[chosen]) * (2 if x.sum() > 0 else 1)

    twins, x = Twins(mlp(), loss_fn), torch.rand(4, 6)
    for sign, labels in (1, [0, 1, 2, 1]), (-1, [0, 1, 2, 1]), (1, [1, 0, 0, 2]), (1, [2, 2, 1, 0]):
        twins(x * sign, torch.tensor(labels))
    twins.agree()
    assert twins.traces == 3


def test_layers_that_are_skipped_at_random():
    def loss_fn(model, x, y):
        x = x if torch.rand([]) < 0.5 else model[0](x)
        return F.cross_entropy(model[1](x), y) * torch.rand(1)

    twins = Twins(nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 3)), loss_fn, adamw)
    twins.agree(steps=10)
    assert twins.traces <= 3


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x, factor):
        context.factor = factor
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return gradient * -context.factor, None


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].cos()


def test_gradients_are_autograds():
    def loss_fn(model, x, y):
        hidden = F.linear(x, Rounded.apply(model[0].weight * 4), Rounded.apply(model[0].bias))
        with torch.no_grad():
            size = hidden.std()
        hidden = Reversed.apply(hidden / size, 0.5)[:, :8] + hidden.detach()
        hidden.data.clamp_(-1, 1)
        logits = torch.utils.checkpoint.checkpoint(model[1:], hidden, use_reentrant=False)
        return F.cross_entropy(logits, y) + hidden.mean()

    Twins(mlp(), loss_fn).agree(steps=3)


class Centered(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, x):
        self.mean = 0.5 * self.mean + 0.5 * x.detach().mean(0)
        self.latest = x
        return x - self.mean


def test_state_that_the_model_keeps_itself():
    model = mlp(Centered(), nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)))
    weights = torch.tensor([1.0, 2, 3])
    twins = Twins(model, lambda m, x, y: F.cross_entropy(m(x), y, weights, label_smoothing=0.1))
    twins.agree(steps=2)
    weights[0] = 5
    twins.agree(steps=2)
    assert not hasattr(model[1], "latest")


@pytest.mark.parametrize("autocast", ["bf16", torch.float16])
def test_autocast_follows_f32(autocast):
    def make(model):
        return optim.SGD([{"params": each.parameters()} for each in (model[:2], model[2:])], 100)

    def loss_fn(model, x, y):  # without a loss scale, its gradients vanish in f16
        return classify(model, x, y) * 1e-7

    model, batch = mlp(nn.LayerNorm(8)), batch_of(64)
    nn.init.zeros_(model[0].bias)
    expected = torch.autograd.grad(loss_fn(model, *batch), model[0].bias)[0] * -100
    step = compile_step(model, loss_fn, make(model), "cpu", autocast)
    step(*batch)
    step.sync()
    assert (model[0].bias - expected).norm() < 0.03 * expected.norm()
    assert ("bf16[" if autocast == "bf16" else " f16[") in step.explain()


def test_an_overflow_in_f16_skips_the_step_of_every_group():
    model = mlp()
    before = copy.deepcopy(model.state_dict())
    step = compile_step(model, lambda m, x: m(x).float().sum(), in_groups(model), "cpu", "f16")
    step(batch_of()[0])
    step.sync()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_losses_keep_their_values_and_the_step_is_collected(device):
    twins = Twins(nn.ParameterList([torch.ones(2)]), lambda m, x: m[0] @ x, device=device)
    losses = [twins.step(torch.full((2,), value)) for value in (1.0, 2.0, 3.0)]
    step = weakref.ref(twins.step)
    del twins
    gc.collect()
    assert step() is None and [f"{loss:.2f}" for loss in losses] == ["2.00", "3.60", "3.66"]
    assert sum(losses) == pytest.approx(9.26) and losses[0] < losses[1].item()
    first = losses[0]
    assert (-first, abs(first), first**3, 1 / first, round(losses[2], 1)) == (-2, 2, 8, 0.5, 3.7)
    assert torch.isfinite(first) and torch.stack(losses).argmax() == 2
    with pytest.raises(tenon.Error, match="already done"):
        first.backward()


def test_a_bad_label_is_reported_and_the_next_step_works():
    model = mlp()
    step = compile_step(model, classify, sgd(model), "cpu")
    x, y = batch_of()
    with pytest.raises(IndexError):
        float(step(x, y + 3))
    assert np.isfinite(float(step(x, y)))


def test_all_missing_ops_are_named_before_any_step():
    def loss_fn(model, x):
        return torch.linalg.eigvalsh(torch.lgamma(model(x))[:3]).sum() + torch.digamma(x).sum()

    model = mlp(nn.BatchNorm1d(8))
    before = copy.deepcopy(model.state_dict())
    step = compile_step(model, loss_fn, sgd(model), "cpu")
    with pytest.raises(NotImplementedError, match="lgamma.*eigh.*digamma"):
        step(batch_of()[0])
    step.sync()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "loss_fn, reason",
    [
        (lambda m, x: m(x).sum() * m(x).max().item(), "computed from the weights"),
        (lambda m, x: m(x).sum() * m(x).detach().numpy().max(), "computed from the weights"),
        (lambda m, x: m(x), "must be one float"),
        (lambda m, x: {"logits": m(x)}, "has a `loss`"),
        (lambda m, x: m(x).detach().sum(), "none of the optimiser's weights"),
        (lambda m, x: m(x).sum().backward(), "must not call it"),
        (lambda m, x: m[0].bias.data.zero_().sum() + m(x).sum(), "0.bias is trained"),
    ],
)
def test_what_cannot_be_compiled_says_why(loss_fn, reason):
    model = mlp()
    with pytest.raises(tenon.Error, match=reason):
        compile_step(model, loss_fn, sgd(model), "cpu")(batch_of()[0])


def test_wrong_arguments_and_frozen_randomness():
    model = mlp()
    with pytest.raises(NotImplementedError, match="not LBFGS"):
        compile_step(model, classify, optim.LBFGS(model.parameters()), "cpu")
    with pytest.raises(ValueError, match="autocast"):
        compile_step(model, classify, sgd(model), "cpu", "int8")
    with pytest.warns(UserWarning, match="random generator"):
        compile_step(model, lambda m: m[0].bias.sum() * random.random(), sgd(model), "cpu")()
