"""Tensor's operators, functions and indexing, against PyTorch and NumPy in float64."""

import copy
import operator
import pickle

import numpy as np
import pytest
from pairs import assert_same, torch, values_and_gradients

import tenon

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 3, 4, 5))
INDEX = RANDOM.integers(0, 4, (3, 2, 5))

# Each is run with t as either library, a and b of [3, 4, 5], and i as indices for axis 1.
EXPRESSIONS = """
a + b, a - b[0], a * b[:, :1], a / b, -a, +a, abs(a), 2 - a, 2 / a, a % b
3 % a.detach(), a.detach() // 0.3, a ** 2, a ** 3, a.abs() ** b, 2 ** a, a.abs() ** 0.5
a.fmod(b), t.add(a, b, alpha=0.3), a[0, 0, 0].sum(), a.unsqueeze(-1), a.movedim(0, 2), t.tensor(2)
a < b, a <= 0, a == a, a != b, 1 > a, (a > 0) & (b > 0), ~(a > 0) | (b > 0), (a > 0) ^ (b > 0)
i + 1, i // 3, -i % 3, i << 2, i >> 1, ~i, i ** 3, t.div(-i, 3, rounding_mode="trunc"), i * a[:, :2]
a.exp(), a.expm1(), a.abs().log(), a.abs().log1p(), a.abs().log2(), a.abs().log10(), a.erf()
a.sin(), a.cos(), a.tan(), a.tanh().asin(), a.tanh().acos(), a.atan(), a.sinh(), a.cosh()
a.abs().sqrt(), a.abs().rsqrt(), a.reciprocal(), a.sigmoid(), a.relu(), a.square()
(a.sign() + a.floor() + a.ceil() + a.round() + a.trunc() + a.round(decimals=1)) * b
a.clamp(-0.5, 0.5), a.clamp(min=b), t.maximum(a, b), t.min(a, b), a.lerp(b, 0.3), i.clamp(1, 2)
t.where(a > 0, a, b), t.where(a > 0, 0.5, b), a.masked_fill(b > 0, 2), t.addcmul(a, a, b, value=2)
(a / 0).isinf(), a.log().isnan(), a.isfinite(), t.logical_and(i, i - 1), t.isclose(a, a + 1e-9)
a.sum(), a.sum(1), a.sum((0, -1), keepdim=True), a.mean(axis=1), a.prod(2), (a > 0).sum(), i.sum(0)
a.max(), a.max(1), a.min(-1, keepdim=True), a.amax((0, 1)), a.argmax(), a.argmin(1)
a.var(), a.std(1), a.var(1, unbiased=False), a.std((0, 2), correction=0, keepdim=True)
a.norm(), a.norm(1, 1), a.norm(3, -1), a.norm(float("inf")), (a * 0).norm(), a.logsumexp(1)
(a > 0).any(), (a > -1).all(1), a.softmax(1), a.log_softmax(-1), a.cumsum(1), a.cumprod(0)
a.sort(1), a.sort(descending=True), a.argsort(0), a.topk(2), a.topk(3, 1, largest=False)
a.view(-1, 5), a.reshape((5, 12)), a.flatten(1), a.unflatten(1, (2, -1)), a[:1].squeeze()
a.permute(2, 0, 1), a.transpose(0, -1), a[0].T, a[0].t(), a.mT, a[:, :1].expand(2, -1, 4, 5)
a.split(3, 1), a.split([1, 4], -1), a.chunk(2, 2), a.unbind(), a.narrow(1, -3, 2), a.select(1, 2)
t.cat([a, b], 1), t.stack([a, b], -1), t.cat([a, t.tensor([])]), a.repeat(2, 1, 1, 2), a.tile((2,))
a.repeat_interleave(2, 1), a.flip([0, 2]), a.roll(2, 1), a.roll(7), a.tril(), a.triu(1)
a.gather(1, i), a.index_select(1, i[0, 0]), a.scatter_add(1, i, b[:, :2])
a.scatter(1, i[:, :1], b[:, :1])
a.scatter(1, i, 2.0), a.index_add(2, i[0, 0], b), (a > 1).nonzero(), a[:, i[0] - 4], a[a > 0]
a @ b.mT, a[0] @ b[0, 0], a[0, 0] @ b[0, 0], a @ b[0].T, t.outer(a[0, 0], b[0, 1])
t.einsum("bik,bjk->bij", a, b), t.einsum("...k,jk", a, b[0]), t.einsum("ijk,ijl,ml->mi", a, b, b[0])
t.zeros(2, 3), t.ones((2,), dtype=t.int32), t.full((2,), 7), t.full_like(a, 0.1), t.eye(2, 3)
t.arange(5), t.arange(9, 1, -3), t.arange(0, 1, 0.25), t.linspace(0, 1, 5), t.tensor([1.5])
t.hstack([a, b]), t.vstack([a[0, 0], b[0]]), t.meshgrid(a[0, 0], b[:, 0, 0], indexing="xy")
a[0].diag(), a[0, 0].diag(), (a / (b > 0)).detach().nan_to_num(), a.new_full((2,), 3)
a.float().double(), (a * 9).long(), a.bool(), a.half().to(a), a.bfloat16().double(), a[:0].sum(0)
t.FloatTensor([1, 2]), t.LongTensor([[3]]), t.BoolTensor([0, 1]), (a * 9).type(t.LongTensor)
a.ravel(), a.masked_select(b[0] > 0), t.zeros(t.Size([5])).scatter_(0, t.tensor(3), value=t.pi)
t.tensor([[x.min, x.max, x.eps, x.tiny] for x in map(t.finfo, (t.half, t.bfloat16, t.float))])
t.tensor([t.iinfo(t.int8).min, a.nelement(), a.element_size()]), a.clamp(-t.inf, 0)
t.zeros(size=(2, 3)), t.ones(size=[]), t.randn(size=(2,)) * 0, t.t(a[0]), t.tensor(t.numel(a))
(a * 2).sigmoid_(), (a * 2).tanh_(), a.new_empty(3).bernoulli_(1), a.new_ones(3).bernoulli_(0)
t.tensor([3 in i, 4 in i, a.nbytes]), t.from_dlpack(i.numpy())
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_values_and_gradients_are_pytorch_s(line):
    ours, theirs = (
        values_and_gradients(t, eval(f"lambda a, b, i: ({line})", {"t": t}), (A, B, INDEX))
        for t in (tenon, torch)
    )
    assert_same(ours[0], theirs[0])
    assert_same(ours[1], theirs[1], 1e-2 if "half" in line else 1e-9)


def test_a_sample_on_each_device(device):
    def function(a, b, i):
        return (a @ b.mT).softmax(-1), a[:, i[0] - 4, ::2].max(1), (a * 2).clamp(0, 1).var(1)

    arrays = A.astype(np.float32), B.astype(np.float32), INDEX
    ours = values_and_gradients(tenon, lambda a, *rest: function(a.to(device), *rest), arrays)
    assert ours[0][0].device == device
    assert_same(ours, values_and_gradients(torch, function, arrays), 1e-4)


TYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("operation", [operator.add, operator.truediv, operator.lt])
def test_promotion_is_pytorch_s(operation):
    def results(t):
        tensors = [t.ones(shape, dtype=getattr(t, name)) for name in TYPES for shape in [(), (2,)]]
        return [
            str(operation(a, b).dtype).split(".")[1]
            for a in tensors
            for b in [*tensors, True, 2, 0.5]
        ]

    assert results(tenon) == results(torch)


def test_arrays_are_operands_on_either_side_and_are_copied():
    array = np.ones(3, np.float32)
    x = tenon.tensor(array)
    y = array * x + np.float64(2) * x + x @ np.eye(3, dtype=np.float32) + [1, 2, 3]
    array[:] = 9
    assert isinstance(y, tenon.Tensor) and y.dtype == np.float32
    assert y.tolist() == [5, 6, 7]
    y.numpy()[:] = 0
    assert float(np.sum(y)) == 18 and f"{y.mean():.1f}" == "6.0"
    assert_same(torch.from_dlpack(y), y)
    assert [each.tolist() for each in divmod(-y, 4)] == [[-2, -2, -2], [3, 2, 1]]
    assert tenon.tensor(2**60 + 1).add(2**60 + 1).item() == 2**61 + 2


def random_key(random, shape):
    entries, sizes = [], list(shape)
    while sizes and random.random() < 0.85:
        size, kind = sizes[0], random.integers(8)
        if kind == 0:
            entries.append(None)
            continue
        bounds = [None if random.random() < 0.3 else int(random.integers(-7, 7)) for _ in range(2)]
        if kind == 1 and not any(each is ... for each in entries):
            entries.append(...)
            return (*entries, *[-1] * int(random.integers(min(len(sizes), 1) + 1)))
        entries.append(
            [
                int(random.integers(-size, size)),
                random.integers(-size, size, [(2,), (2, 1), ()][random.integers(3)]),
                random.permutation(size) < 2,
                [0, -1],
            ][kind - 4]
            if kind >= 4
            else slice(*bounds, [None, 2, -1, -3][random.integers(4)])
        )
        sizes.pop(0)
    return tuple(entries)


@pytest.mark.parametrize("is_computed", [False, True])
def test_indexing_and_assignment_are_numpy_s(is_computed):
    random = np.random.default_rng(2)
    array = random.normal(size=(3, 4, 2, 5))

    def made(value):
        given = tenon.tensor(value)
        return given.clone() if is_computed else given

    for _ in range(150):
        key = random_key(random, array.shape)
        own_key = tuple(made(each) if isinstance(each, np.ndarray) else each for each in key)
        expected, x = array.copy(), made(array)
        assert_same(x[own_key], expected[key])
        values = random.normal(size=expected[key].shape[int(random.integers(3)) :])
        expected[key] = x[own_key] = values
        assert_same(x, expected)


def test_masks_select_and_assign():
    x, expected = tenon.tensor(A), A.copy()
    for each in x, expected:
        each[each > 1] = 0
        each[each[:, :, 0] < 0] = np.arange(5)
        each[each < -1] *= 2
    assert_same(
        [x, x[True], x[1:, x[0] > 0]], [expected, expected[True], expected[1:, expected[0] > 0]]
    )


def test_views_follow_their_base_and_write_through_with_gradients():
    def function(a, b):
        x = a * 1
        row, before, flat = x[1], x.clone(), x.view(-1)
        x[:, 0] += b[:, 1]
        row.T[2:, 1].mul_(3)
        float(x.detach().sum())
        flat[::7] = 0
        x[0][1] = b[2, 2] * b[1, 1]
        x.data[2] = 5
        x.permute(1, 2, 0).add_(b.permute(1, 2, 0)).unsqueeze(1).mul_(2)
        return x, row, before, flat

    assert_same(*(values_and_gradients(t, function, (A, B)) for t in (tenon, torch)))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        ("x[3]", IndexError, "out of range"),
        ("x[:, [4]]", IndexError, "out of range"),
        ("x[0, 0, 0, 0]", IndexError, "4 indices"),
        ("x[0.5]", IndexError, "integers"),
        ("x[np.ones(4, bool)]", IndexError, "mask"),
        ("x[tenon.arange(2) + 2].numpy()", IndexError, "3"),
        ("x[tenon.arange(2), tenon.arange(2) * 4].numpy()", IndexError, "index"),
        ("x + x[0, :, 0]", ValueError, "broadcast"),
        ("x @ x", ValueError, "inner sizes"),
        ("x.view(7, -1)", ValueError, "reshape"),
        ("x.sum(3)", IndexError, "no axis 3"),
        ("x.item()", ValueError, "single number"),
        ("x.long().add_(0.5)", ValueError, "in place"),
        ("x.requires_grad_().add_(1)", ValueError, "no_grad"),
        ("x.sum().backward()", ValueError, "does not require"),
        ("(x.requires_grad_() * 2).backward()", ValueError, "needs a `gradient`"),
        ("x.to('cpu') + x.to('cpu:threads=1')", ValueError, "move them"),
        ("tenon.tensor('text')", ValueError, "numbers"),
    ],
)
def test_mistakes_are_named_and_harm_nothing(mistake, kind, words):
    x = tenon.tensor(A)
    other = x * 2
    with pytest.raises(kind, match=words) as raised:
        eval(mistake)
    assert isinstance(raised.value, tenon.Error)
    assert_same(other, A * 2)


def test_gradients_accumulate_and_may_be_taken_again():
    def run(t):
        x = t.tensor(A, requires_grad=True)
        hidden = x.sin()
        hidden.retain_grad()
        y = (hidden * x + x.detach() * x.clone()).sum()
        y.backward(retain_graph=True)
        first = x.grad.clone()
        y.item()
        y.backward()
        with pytest.raises(RuntimeError, match="retain_graph"):
            y.backward()
        inner = x.clone()
        (slope, by_inner) = t.autograd.grad((inner.tanh() * x).sum(), [x, inner], create_graph=True)
        kept, x.grad = x.grad, None
        slope.square().sum().backward()
        return first, kept, hidden.grad, slope, by_inner, x.grad

    assert_same(run(tenon), run(torch))


def test_no_grad_as_a_block_and_a_decorator():
    x = tenon.ones(2, requires_grad=True)
    with tenon.no_grad():
        frozen, view = x * 2, x[:1]
        with tenon.enable_grad():
            assert (x * 2).requires_grad
    assert not (frozen.requires_grad or view.requires_grad)
    assert not tenon.no_grad()(lambda: x * 2)().requires_grad
    (frozen * x + view).sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_random_tensors_follow_the_seed_and_their_distributions():
    def draws():
        tenon.manual_seed(3)
        chances = tenon.tensor([0.2, 0, 0.8])
        made = (
            tenon.rand(9000),
            tenon.randn(9000),
            tenon.randint(-2, 3, (9000,)),
            tenon.randperm(50),
        )
        picks = tenon.multinomial(chances, 9000, True), chances.expand(9000, 3).multinomial(1)
        return [each.numpy() for each in (*made, *picks)]

    uniform, normal, whole, order, *picks = first = draws()
    assert_same(first, draws(), 0)
    assert not np.array_equal(uniform, tenon.rand(9000))
    moments = [uniform.mean(), uniform.var(), normal.mean(), normal.var()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1], atol=0.04)
    np.testing.assert_allclose(np.bincount(whole + 2) / 9000, [0.2] * 5, atol=0.02)
    assert sorted(order) == list(range(50)) != list(order)
    for each in picks:
        np.testing.assert_allclose(np.bincount(each.ravel()) / 9000, [0.2, 0, 0.8], atol=0.02)


def test_copies_are_independent():
    x = tenon.tensor(A, device="cpu", dtype=tenon.bfloat16, requires_grad=True)
    for twin in copy.deepcopy(x), pickle.loads(pickle.dumps(x)):
        assert (twin.dtype, twin.device, twin.requires_grad) == (x.dtype, x.device, True)
        assert_same(twin, x)
        twin.data.zero_()
        assert x.any() and not twin.any()
