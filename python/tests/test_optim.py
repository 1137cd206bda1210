"""Optimisers, schedules, clipping and loss scaling against PyTorch's, compiled and not."""

import numpy as np
import pytest
from pairs import Work, assert_same, assert_same_state, torch, twins

import tenon

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(8, 6, 4)), RANDOM.normal(size=(8, 6, 2))
TOLERANCE = 2e-6  # the library keeps the rate and the decay in float32


def network(t):
    return t.nn.Sequential(t.nn.Linear(4, 5), t.nn.Tanh(), t.nn.Linear(5, 2))


class Training:
    def __init__(self, t, net, optimizer, schedule="None", compiled=False):
        self.t, self.net = t, net
        names = {"s": t.optim.lr_scheduler, **vars(t.optim), "net": net, "p": net.parameters()}
        self.optimizer = names["o"] = eval(optimizer, names)
        self.schedule = eval(schedule, names)
        if compiled and t is tenon:
            self.step = tenon.compile(self.step)

    def loss(self, x, y):
        return self.t.nn.functional.mse_loss(self.net(x), y)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = self.loss(x, y)
        loss.backward()
        self.optimizer.step()
        if self.schedule:
            self.schedule.step()
        return loss

    def run(self, batches=range(8)):
        like = next(self.net.parameters())
        pairs = [[self.t.tensor(each[at], dtype=like.dtype) for each in (X, Y)] for at in batches]
        return [self.step(*pair) for pair in pairs]


def trainings(*settings, kind=Training, **options):
    return [kind(t, net, *settings, **options) for t, net in zip((tenon, torch), twins(network))]


def assert_alike(ours, theirs, batches=range(8)):
    assert_same(ours.run(batches), theirs.run(batches), TOLERANCE)
    assert_same_state(ours.net, theirs.net, TOLERANCE)


OPTIMIZERS = """
SGD(p, 0.1)
SGD(p, 0.1, 0.9, weight_decay=0.1, nesterov=True)
SGD(p, 0.01, 0.5, 0.3, maximize=True)
Adagrad(p, 0.1, weight_decay=0.1)
Adadelta(p)
RMSprop(p, momentum=0.5)
Adam(p, 0.1, (0.8, 0.9), weight_decay=0.1, amsgrad=True)
RAdam(p, 0.1, (0.8, 0.9), weight_decay=0.1)
AdamW([{"params": net[0].parameters(), "lr": 0.1}, {"params": net[2].weight, "weight_decay": 0.5}])
"""


@pytest.mark.parametrize("optimizer", OPTIMIZERS.strip().splitlines())
def test_steps_and_their_saved_state_are_pytorch_s(optimizer):
    ours, theirs = trainings(optimizer, compiled=True)
    assert_alike(ours, theirs)
    own, other = ours.optimizer.state_dict(), theirs.optimizer.state_dict()
    assert own["state"].keys() == other["state"].keys()
    for number, entry in other["state"].items():
        assert entry.keys() == own["state"][number].keys()
        assert_same([own["state"][number][key] for key in entry], list(entry.values()), TOLERANCE)
    ours.run([0])
    ours.net.load_state_dict(theirs.net.state_dict())
    ours.optimizer.load_state_dict(other)
    assert_alike(ours, theirs, range(3))


def test_a_sample_on_each_device(device):
    nets = twins(network, device, "float32")
    ours, theirs = (
        Training(t, net, "AdamW(p)", "s.StepLR(o, 2)", True) for t, net in zip((tenon, torch), nets)
    )
    assert_same(ours.run(), theirs.run(), 1e-4)
    assert_same_state(*nets, 1e-4)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_optimiser_of_the_user_s_own(compiled):
    def with_own(training):
        t = training.t

        class Sign(t.optim.Optimizer):
            @t.no_grad()
            def step(self):
                for weight in self.param_groups[0]["params"]:
                    mean = self.state[weight].setdefault("mean", t.zeros_like(weight))
                    weight.add_(mean.lerp_(weight.grad, 0.5).sign(), alpha=-self.defaults["lr"])

        training.optimizer = Sign(training.net.parameters(), {"lr": 0.01})
        return training

    ours, theirs = map(with_own, trainings("SGD(p)", compiled=compiled))
    assert_alike(ours, theirs)
    ours.optimizer.load_state_dict(ours.optimizer.state_dict())
    assert_alike(ours, theirs)


def test_ranger_is_radam_that_meets_its_slow_weights_halfway():
    ours, theirs = (
        Training(t, net, f"{name}(p, 0.1)")
        for t, net, name in zip((tenon, torch), twins(network), ("Ranger", "RAdam"))
    )
    first = ours.net.state_dict()
    ours.run(range(6)), theirs.run(range(6))
    met = [(first[name] + each.numpy()) / 2 for name, each in theirs.net.state_dict().items()]
    assert_same(list(ours.net.state_dict().values()), met, TOLERANCE)


SCHEDULES = """
s.StepLR(o, 3, 0.5)
s.MultiStepLR(o, [2, 5])
s.ExponentialLR(o, 0.8)
s.LinearLR(o, 0.1, total_iters=4)
s.CosineAnnealingLR(o, 6, 0.01)
s.LambdaLR(o, lambda step: min(step / 3, 1))
s.OneCycleLR(o, 0.2, 9)
s.PolynomialLR(o, 6, 2)
s.CosineAnnealingWarmRestarts(o, 2, 2, 0.01)
s.SequentialLR(o, [s.ConstantLR(o, 0.1, 2), s.LinearLR(o), s.CosineAnnealingLR(o, 4)], [3, 5])
"""


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("schedule", SCHEDULES.strip().splitlines())
def test_schedules_are_pytorch_s_and_need_no_new_plan(schedule, compiled, monkeypatch):
    ours, theirs = trainings("Adam(p, 0.1)", schedule, compiled=compiled)
    assert_alike(ours, theirs, range(2))
    work = Work(monkeypatch)
    assert_alike(ours, theirs, range(2, 8))
    assert (work.runs, work.plans) == (6, 0)
    assert ours.schedule.get_last_lr() == pytest.approx(theirs.schedule.get_last_lr())


def test_a_plateau_lowers_the_rate():
    rates = []
    for each in trainings("SGD(p, 1)", "s.ReduceLROnPlateau(o, patience=1, cooldown=1)"):
        for metric in 5, 4, 4, 4, 4, 4, 4, 3, 3:
            each.schedule.step(metric)
            rates.append(each.optimizer.param_groups[0]["lr"])
    assert rates[:9] == rates[9:] and rates[-1] == pytest.approx(0.01)


@pytest.mark.parametrize("compiled", [False, True])
def test_settings_and_frozen_weights_may_change_between_steps(compiled):
    ours, theirs = trainings("AdamW(net[2].parameters(), 0.1)", compiled=compiled)
    for change in (
        lambda each: each.net[0].requires_grad_(False),
        lambda each: each.optimizer.param_groups[0].update(weight_decay=0.3, lr=0.2),
        lambda each: each.optimizer.add_param_group({"params": each.net[0].parameters()}),
        lambda each: each.net[0].bias.requires_grad_(),
        lambda each: each.net[0].weight.requires_grad_(),
        lambda each: each.net[2].bias.requires_grad_(False),
        lambda each: each.optimizer.load_state_dict(each.optimizer.state_dict()),
        lambda each: each.net.requires_grad_(),
        lambda each: each.net.to("cpu:threads=1" if each is ours else "cpu"),
    ):
        change(ours), change(theirs)
        assert_alike(ours, theirs, range(3))


class Clipping(Training):
    def step(self, x, y):
        for part in slice(2), slice(2, 6):
            (self.loss(x[part], y[part]) / 2).backward()
        norm = self.t.nn.utils.clip_grad_norm_(self.net.parameters(), 0.9)
        self.t.nn.utils.clip_grad_value_(self.net[0].parameters(), 0.1)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)
        return norm


class Scaling(Training):
    scaler = None

    def step(self, x, y):
        self.scaler = self.scaler or self.t.amp.GradScaler("cpu", 8, growth_interval=2)
        self.optimizer.zero_grad()
        overflows = self.t.where(x[0, 0] > 0.3, float("inf"), 0)
        self.scaler.scale(self.loss(x, y) + (self.net[2].bias * overflows).sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()


@pytest.mark.parametrize("compiled", [False, True])
def test_accumulating_and_clipping(compiled):
    assert_alike(*trainings("SGD(p, 0.1, 0.9)", kind=Clipping, compiled=compiled))


@pytest.mark.parametrize("compiled", [False, True])
def test_loss_scaling_skips_all_groups_in_a_step_that_overflows(compiled):
    groups = "Adam([{'params': each.parameters()} for each in net[::2]], 0.1)"
    assert 0 < (X[:, 0, 0] > 0.3).sum() < 8
    ours, theirs = trainings(groups, kind=Scaling, compiled=compiled)
    assert_alike(ours, theirs)
    assert ours.scaler.get_scale() == theirs.scaler.get_scale() != 8


@pytest.mark.parametrize(
    ("optimizer", "words"),
    [
        ("SGD([])", "no parameters"),
        ("SGD(p, -1)", "negative"),
        ("Adam(p, betas=(1, 0.9))", "below 1"),
        ("SGD([net[0].weight * 2])", "leaves"),
        ("SGD([{'params': p}, {'params': net[0].bias}])", "more than one group"),
        ("RMSprop(p, centered=True)", "centered"),
        ("Adam(p, learning_rate=1)", "learning_rate"),
    ],
)
def test_bad_settings_are_named(optimizer, words):
    with pytest.raises(tenon.Error, match=words):
        Training(tenon, network(tenon), optimizer)
