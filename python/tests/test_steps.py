"""Gathering ops into runs, and tenon.compile: the loops that people write, and what they cost."""

import gc
import subprocess
import sys
import threading

import numpy as np
import pytest
from pairs import Work, assert_same, assert_same_state, torch, twins

import tenon
from tenon import nn, optim
from tenon._c import lib
from tenon._lazy.engine import engine_for
from tenon._lazy.node import Node
from tenon.nn import functional as F

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(22, 4)), RANDOM.integers(0, 4, 22)
BATCHES = [(X[at : at + 8], Y[at : at + 8]) for at in range(0, 22, 8)]
RATE = 0.125  # exact in float32


def plain(function):
    return function


both_ways = pytest.mark.parametrize("wrap", [plain, tenon.compile])


def network(t, dropout=0.0):
    """Its first and last weights are tied."""
    layers = t.nn.Linear(4, 4), t.nn.BatchNorm1d(4), t.nn.Dropout(dropout), t.nn.Linear(4, 4)
    layers[3].weight = layers[0].weight
    return t.nn.Sequential(*layers)


def make_step(t, net, wrap=plain):
    optimizer = t.optim.SGD(net.parameters(), RATE, 0.5)

    def step(x, y):
        optimizer.zero_grad()
        logits = net(t.as_tensor(x))
        loss = t.nn.functional.cross_entropy(logits, t.as_tensor(y))
        loss.backward()
        optimizer.step()
        return loss, {"right": (logits.argmax(1) == y).sum()}

    return wrap(step) if t is tenon else step


def against_pytorch(run, make=network):
    nets = twins(make)
    assert_same(*map(run, (tenon, torch), nets))
    assert_same_state(*nets)


@both_ways
def test_epochs_with_a_short_batch_evaluation_and_kept_results(wrap):
    def run(t, net):
        step, kept, total = make_step(t, net, wrap), [], 0
        predict = (wrap if t is tenon else plain)(lambda x: net(x).softmax(1))
        for _ in range(3):
            net.train()
            for x, y in BATCHES:
                before = net[0].weight.clone(), predict(t.tensor(x)), net[0].weight.detach()
                loss, counts = step(x, t.tensor(y))
                total += loss
                kept += [loss, counts["right"], before]
            net.eval()
            kept.append(predict(t.tensor(BATCHES[0][0])))
        return kept, total

    against_pytorch(run)


@both_ways
def test_a_step_is_one_run_of_a_known_plan_and_reading_it_is_none(wrap, monkeypatch):
    step = make_step(tenon, network(tenon, 0.5), wrap)
    for batch in BATCHES:
        step(*batch)
    work = Work(monkeypatch)
    monkeypatch.setattr(tenon._lazy.engine.Slot, "read", None)  # no weight is copied
    losses = [step(*batch)[0].item() for batch in BATCHES * 2]
    assert (work.runs, work.plans) == (6, 0) and losses[0] != losses[3]


def test_dropout_is_the_same_however_the_work_is_cut():
    def run(wrap, reads):
        tenon.manual_seed(1)
        net = network(tenon, 0.5).to("cpu")
        optimizer = optim.SGD(net.parameters(), RATE)

        @wrap
        def step(x, y):
            loss = F.cross_entropy(net(x + tenon.randn_like(x)), y)
            if reads:
                loss.item()
            loss.backward()
            if reads:
                net[0].weight.grad.numpy()
            optimizer.step()
            optimizer.zero_grad()
            return loss

        return [step(tenon.tensor(X).float(), Y) for _ in range(3)], list(net.state_dict().values())

    expected = run(tenon.compile, False)
    assert_same(run(plain, False), expected, 1e-5)
    assert_same(run(plain, True), expected, 1e-5)


@both_ways
def test_gradients_stay_readable_after_a_step_and_keep_their_values(wrap):
    def run(t, net):
        step, kept = make_step(t, net, wrap), []
        for x, y in BATCHES * 2:
            step(x, t.tensor(y))
            kept += [net[0].weight.grad, net[3].bias.grad.data.view(2, 2)]
        return kept

    against_pytorch(run)


@both_ways
def test_two_optimisers_an_average_and_weights_changed_by_hand(wrap):
    def run(t, nets):
        maker, critic = nets
        optimizers = [t.optim.SGD(each.parameters(), RATE) for each in nets]
        average, total = t.zeros(4, dtype=t.float64), t.tensor(0.0, dtype=t.float64)

        def step(x):
            fake = maker(x)
            critic.zero_grad()
            (critic(x).square().mean() - critic(fake.detach()).tanh().mean()).backward()
            optimizers[1].step()
            for weight in critic.parameters():
                weight.data.clamp_(-0.4, 0.4)
            maker.zero_grad()
            loss = critic(fake).sin().mean()
            loss.backward()
            with t.no_grad():
                maker[3].bias -= 0.5 * maker[3].bias.grad
            optimizers[0].step()
            average.lerp_(maker[3].bias.detach(), 0.25)
            total.add_(loss.detach())
            x *= 2
            return loss

        step, x = wrap(step) if t is tenon else step, t.tensor(X)
        return [(step(x), average.clone()) for _ in range(4)], total, x

    against_pytorch(run, lambda t: t.nn.ModuleList([network(t), network(t)]))


def test_weights_are_swapped_through_data():
    def run(t, net):
        step, x = make_step(t, net), t.tensor(X)
        average = [each.data.clone() for each in net.parameters()]
        step(x, t.tensor(Y))
        kept = [each.data for each in net.parameters()]
        for weight, other in zip(net.parameters(), average):
            weight.data = other
        result = net(x)
        for weight, other in zip(net.parameters(), kept):
            weight.data = other
            weight.data -= 0.5 * weight.grad
        return result

    against_pytorch(run)


@both_ways
def test_accumulating_in_one_function_and_stepping_in_another(wrap):
    def run(t, net):
        own_wrap, optimizer = wrap if t is tenon else plain, t.optim.SGD(net.parameters(), RATE)
        gather = own_wrap(lambda x: net(x).sin().mean().backward())
        update, kept = own_wrap(lambda: (optimizer.step(), optimizer.zero_grad())), []
        for at in range(9):
            gather(t.tensor(X[at : at + 5]))
            kept.append(net[3].bias.grad if at % 2 else net[3].bias.grad.clone())
            if at % 3 == 2:
                update()
        return kept

    against_pytorch(run)


@both_ways
def test_a_state_carried_from_step_to_step(wrap):
    def run(t, cell):
        optimizer, state = t.optim.SGD(cell.parameters(), RATE), None

        def step(x):
            nonlocal state
            y, last = cell(x, state)
            state = tuple(each.detach() for each in last)
            optimizer.zero_grad()
            y.sum().backward()
            optimizer.step()
            return y

        step = wrap(step) if t is tenon else step
        return [step(t.tensor(X[:3])) for _ in range(3)], state

    against_pytorch(run, lambda t: t.nn.LSTM(4, 2))


@both_ways
def test_numbers_that_change_are_followed_without_new_plans(wrap, monkeypatch):
    data, layer, outer = tenon.tensor(X) * 1, nn.LeakyReLU(0.5), 0

    @wrap
    def function(factor, start):
        return layer(data[start : start + 3] * factor + outer)

    for step in range(12):
        if step == 3:
            work = Work(monkeypatch)
        outer = step // 2
        expected = X[step : step + 3] * (step + 0.5) + outer
        assert_same(function(step + 0.5, step), np.maximum(expected, expected / 2))
    assert work.plans == 0
    outer = -99
    function(0.0, 0)
    layer.negative_slope = 2
    assert function(0.0, 0).max() == -198


def test_tensors_of_one_number_are_read_by_each_call():
    outer = tenon.tensor(1.0)
    function = tenon.compile(lambda x: x * outer)
    assert [function(tenon.tensor(each)).item() for each in (2.0, 3.0)] == [2, 3]
    outer.fill_(5)
    assert function(tenon.tensor(4.0)).item() == 20


def test_a_call_that_leaves_a_tensor_behind_is_not_repeated():
    kept, calls = {}, []

    @tenon.compile
    def function(x, rebinds):
        calls.append(rebinds)
        cycle = [x]
        cycle.append(cycle)
        if rebinds or not kept:
            kept["sum"] = kept.get("sum", 0) + x
        else:
            kept["sum"] += x

    for rebinds in [False] * 5 + [True] * 3:
        function(np.ones(1), rebinds)
    assert kept["sum"].item() == 8 and calls == [False] * 2 + [True] * 3


def test_the_python_runs_once_for_each_shape_and_mode():
    net, traces = network(tenon), 0

    @tenon.compile
    def forward(batch, *, scale=1):
        nonlocal traces
        traces += 1
        return net(batch["x"]) * scale

    for _ in range(3):
        for x, _ in BATCHES:
            forward({"x": x}), forward({"x": x[:, ::-1]}), forward({"x": torch.tensor(x)})
            forward({"x": tenon.tensor(x)}, scale=2)
        net.train(not net.training)
    assert traces == 8


@pytest.mark.parametrize(
    "read", ["y.item()", "bool(y > 0)", "np.asarray(y)", "x[x > 0]", "float(net[0].bias[0])"]
)
def test_reading_inside_a_compiled_function_says_why_and_changes_nothing(read):
    net = network(tenon)
    step, before = make_step(tenon, net), net.state_dict()

    @tenon.compile
    def reading(x, labels):
        y = net(x).sum()
        print(y)
        return eval(read, {"np": np, "net": net, "x": x, "y": y})

    with pytest.raises(tenon.Error, match="cannot be read inside a compiled function.*once"):
        reading(X, Y)
    assert_same(list(net.state_dict().values()), list(before.values()), 0)
    assert np.isfinite(step(X, Y)[0].item())


def test_a_gradient_passes_through_a_compiled_function_to_its_argument():
    x = tenon.tensor(X, requires_grad=True)
    tenon.compile(lambda x: x.square().sum())(x).backward()
    assert_same(x.grad, 2 * X)


@both_ways
def test_a_bad_index_is_reported_at_the_next_read(wrap, device):
    table = nn.Embedding(4, 2).to(device)
    look_up = wrap(table)
    with pytest.raises(IndexError, match="7"):
        look_up(np.array([7])).numpy()
    results = [look_up(np.array([at])) for at in range(4)]
    assert_same(results, list(table.weight.numpy()[:, None]))


def test_random_numbers_are_the_same_on_each_device(device):
    tenon.manual_seed(1)
    expected = [tenon.rand(9, device="cpu").numpy() for _ in range(3)]
    tenon.manual_seed(1)
    draw = tenon.compile(lambda: tenon.rand(9, device=device))
    assert_same([draw() for _ in range(3)], expected, 0)


def test_work_that_cannot_run_spoils_no_other():
    kept = tenon.tensor(X) * 2
    with pytest.raises(MemoryError):
        (tenon.ones(2**20, 2**20) * kept[0, 0]).numpy()
    assert_same(kept, X * 2)


@pytest.mark.parametrize("reads", [False, True])
def test_checkpoints_save_memory_and_change_nothing(reads):
    def run(call):
        tenon.manual_seed(0)
        wide = [
            nn.Sequential(
                nn.Linear(4, 256), nn.Dropout(), nn.Tanh(), nn.Linear(256, 4), nn.BatchNorm1d(4)
            )
            for _ in range(8)
        ]
        net, x = nn.Sequential(*wide).to("cpu", tenon.float64), tenon.randn(200, 4).double()
        for block in net:
            x = call(block, x)
        if reads:
            x.numpy()
        x.sin().sum().backward()
        results = [each.grad.numpy() for each in net.parameters()], list(net.state_dict().values())
        return results, max(engine_for("cpu").sessions.values(), key=lambda x: x.used_at).memory()

    kept, computed = run(lambda block, x: block(x)), run(tenon.utils.checkpoint.checkpoint)
    assert_same(kept[0], computed[0])
    assert computed[1] < kept[1] / 2


def count_nodes():
    gc.collect()
    return sum(type(each) is Node for each in gc.get_objects())


def test_long_loops_without_a_read_stay_small(monkeypatch):
    work, before, x, view = Work(monkeypatch), count_nodes(), tenon.zeros(2), tenon.ones(2, 3)
    for _ in range(6000):
        x, view = x + 1, view.T
    assert count_nodes() - before < 9000 and work.plans < 9
    assert x.tolist() == [6000] * 2 and view.sum() == 6

    deep = start = tenon.ones(1, requires_grad=True)
    for _ in range(3000):
        deep = -deep
    deep.backward()
    assert start.grad == 1


def test_loops_over_batches_without_a_read_reuse_their_plans(monkeypatch):
    net, right, total = network(tenon), 0, 0
    step = make_step(tenon, net)
    for turn in range(40):
        if turn == 20:
            work, before = Work(monkeypatch), count_nodes()
        total += step(X, Y)[0]
    for _ in range(40):
        right += (net.eval()(X).argmax(1) == Y).sum()
    assert count_nodes() - before < 200 and work.plans < 6 and right % 40 == 0


def test_a_lost_model_frees_its_memory():
    engine = engine_for("cpu")

    def train_and_measure():
        net = nn.Linear(4, 50000).to("cpu")
        net.cycle = make_step(tenon, net, tenon.compile)
        loss = net.cycle(X, Y)[0]
        return loss, lib.tn_parameters_memory(engine.parameters)

    gc.collect()
    loss, memory = train_and_measure()
    gc.collect()
    assert (loss + 1).item() > 1
    assert memory - lib.tn_parameters_memory(engine.parameters) >= 2 * 5 * 50000 * 4


def test_a_process_ends_cleanly_with_work_and_cycles_left(device):
    script = f"""if True:
        import tenon
        net = tenon.nn.Linear(3, 2).to("{device}")
        net.step = tenon.compile(lambda x: net(x).sum().backward())
        net.step(tenon.ones(3))
        waiting = net(tenon.ones(3))"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 0 and "Exception" not in ended.stderr, ended.stderr


def test_threads_train_models_of_their_own():
    def train(net, wrap, losses):
        step = make_step(tenon, net, wrap)
        losses += [step(*batch)[0] for batch in BATCHES * 5]

    results = [[] for _ in range(4)]
    jobs = [
        (twins(network)[0], wrap, each) for wrap, each in zip([plain, tenon.compile] * 2, results)
    ]
    threads = [threading.Thread(target=train, args=job) for job in jobs[1:]]
    for thread in threads:
        thread.start()
    train(*jobs[0])
    for thread in threads:
        thread.join()
    assert_same(results[1:], results[:1] * 3)
