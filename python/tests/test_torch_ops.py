"""The values and gradients of ATen's ops through compile_step, against PyTorch in f64."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tenon.torch import compile_step


def check(function, *batch):
    """`function` takes a weight [2, 4, 5, 6] and the batch, and gives tensors."""
    torch.manual_seed(0)
    model = nn.ParameterList([torch.randn(2, 4, 5, 6)])

    def loss_of(x, *batch):
        results = [each.flatten().to(x.dtype) for each in function(x * 1, *batch)]
        return sum((each * torch.arange(len(each)).cos()).sum() for each in results)

    wide = model[0].detach().double().requires_grad_()
    expected = loss_of(wide, *batch)
    expected.backward()
    optimizer = torch.optim.SGD(model.parameters(), 1)
    step = compile_step(model, lambda m, *batch: loss_of(m[0], *batch), optimizer, "cpu")
    assert float(step(*batch)) == pytest.approx(expected.item(), rel=1e-4, abs=1e-3)
    step.sync()
    torch.testing.assert_close(model[0].double(), wide - wide.grad, rtol=1e-3, atol=2e-4)


def written(x, index, value):
    x = x.clone()
    x[index] = value
    return x


attend = F.scaled_dot_product_attention

# x is the weight, and i is [[3, 0, 1], [1, 1, 2]].
CASES = {
    "arithmetic": lambda x, i: [
        *(torch.add(x, x[0], alpha=2), 1 - x, x % 0.7, x.fmod(0.7), 2**x, x**3, x.atan2(x[1])),
        *(
            x.div(0.3, rounding_mode="trunc"),
            x.detach() // 0.3,
            x.abs().log10(),
            x.erfc(),
            x.round(),
        ),
        *(
            x.clamp(-0.5).clamp(max=x[0, 0] + 1),
            x.fmax(x[0]),
            x.lerp(x[1], 0.3),
            i / 2,
            i * 1.5 > 2,
        ),
        *((i << 2) ^ i, ~(i > 0) | (i == 3), (i > 0) + (i > 1), x < torch.arange(6)),
    ],
    "activations": lambda x, i: [
        *(f(x) for f in (F.hardswish, F.mish, F.selu, F.logsigmoid, F.relu6, F.glu, F.leaky_relu)),
        *(
            F.softplus(x, 2, 3),
            F.prelu(x, x[0, :, 0, 0]),
            x * x.sigmoid(),
            x * (x * 1.702).sigmoid(),
        ),
        0.5 * x * (1 + (x * 0.7978845608 * (1 + 0.044715 * x * x)).tanh()),
    ],
    "reductions": lambda x, i: [
        *(x.sum((0, 2)), x.prod(1), x.amin(-1), *x.max(2), x.argmin(), (x > 1).any(1), x.std(1)),
        *(x.logsumexp(1), x.cumsum(2), *x.sort(1, True), *x.topk(2), *x.median(1), x.softmax(1)),
        *(
            (x * 0).norm(dim=1),
            x.norm(3),
            F.normalize(x),
            torch.cdist(x[0], x[1]),
            x.sum().max(0)[0],
        ),
    ],
    "moves": lambda x, i: [
        *(torch.cat([x, x[:, :1], x.new_empty(0)], 1), x.flip(1, 3), x.roll((1, -2), (2, 3))),
        *(
            x.repeat(2, 1, 1, 2),
            x.tril(1),
            F.pixel_shuffle(x, 2),
            F.unfold(x, 2),
            x.unfold(3, 3, 2),
        ),
        *(F.pad(x, (1, -2, 0, 1), value=3), F.pad(x, (1, 2, 2, 0), "reflect"), x.diagonal(1, 2, 3)),
    ],
    "indexing": lambda x, i: [
        *(
            x[:, i],
            x[:, i - 2, :, i],
            x[:, :, i, i[0]],
            F.embedding(i, x[0, 0], 1),
            F.one_hot(i, 4),
        ),
        *(
            x[0, 0].gather(1, i),
            x[0, 0].scatter(1, i[:1], x[1, 1, :1, :3]),
            x.index_add(1, i[1], x[:, :3]),
        ),
        *(
            x[0, 0].scatter_reduce(1, i, x[1, 0, :2, :3], how, include_self=False)
            for how in ("mean", "amax")
        ),
        *(written(x, x > 1, 2.0), written(x, (0, i[0]), x[1, :3]), x[:, :3][i > 0]),
        *(x.masked_scatter(x > 0, x), x.repeat_interleave(i[0, :2], 0), torch.bucketize(i, i[1])),
        *i.unique(return_inverse=True, return_counts=True),
        F.embedding_bag(i.flatten(), x[0, 0], i[1] - 1, padding_idx=2),
    ],
    "windows": lambda x, i: [
        F.conv2d(x, x[:, :2, :3, :2], x[0, 0, 0, :2], (2, 1), (1, 0), (1, 2), 2),
        F.conv_transpose1d(x[0, :, :2], x[:, :, 0, :3], None, 2, 1, 1),
        *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x[0], 2, 2, 1, False, False)),
        *(F.avg_pool2d(x, 2, ceil_mode=True, divisor_override=3), F.adaptive_avg_pool2d(x, (3, 3))),
        *(F.adaptive_max_pool2d(x, (2, 2)), F.interpolate(x, (7, 4), mode="bilinear")),
        F.grid_sample(x, x[..., :2], align_corners=True, padding_mode="reflection"),
    ],
    "norms and attention": lambda x, i: [
        *(F.layer_norm(x, (5, 6), x[0, 0]), F.group_norm(x, 2, *x[:, :, 0, 0]), F.instance_norm(x)),
        *(F.rms_norm(x, (6,), eps=1e-5), attend(x, x[:, :2], x[:, 2:], enable_gqa=True)),
        attend(x, x.flip(2), x, is_causal=True, scale=0.3),
        attend(x, x, x, torch.arange(5) < i[:, 1, None, None, None] * 3),  # one sees no key
        attend(x, x, x, x[0, ..., :5]),
    ],
    "losses": lambda x, i: [
        *(
            F.cross_entropy(x[0, 0, :3], i[0], ignore_index=0, reduction=r)
            for r in ("none", "mean")
        ),
        F.cross_entropy(x[..., 0, :3], i, x.detach()[0, :, 0, 0].abs(), label_smoothing=0.1),
        *(F.binary_cross_entropy_with_logits(x, x[[1, 0]].sigmoid()), F.smooth_l1_loss(x[0], x[1])),
        F.ctc_loss(x[0].transpose(0, 1)[:, :2].log_softmax(2), i + 1, [5, 4], [3, 2]),
    ],
}


@pytest.mark.parametrize("family", CASES)
def test_ops(family):
    check(CASES[family], torch.tensor([[3, 0, 1], [1, 1, 2]]))


def random_view(x, dice):
    for _ in range(dice.randint(1, 4)):
        axis, kind = dice.randrange(x.dim()), dice.randrange(5)
        start = dice.randrange(x.shape[axis])
        if kind == 0:
            x = x.transpose(axis, dice.randrange(x.dim()))
        elif kind == 1:
            x = x[(slice(None),) * axis + (slice(start, None, dice.randint(1, 3)),)]
        elif kind == 2:
            x = x.select(axis, start).unsqueeze(dice.randrange(x.dim()))
        elif kind == 3 and x.shape[axis] % 2 == 0:
            x = x.unflatten(axis, (2, -1))
        elif x.is_contiguous():
            x = x.flatten(axis)
    return x


@pytest.mark.parametrize("seed", range(3))
def test_views_see_writes_through_each_other(seed):
    def function(x):
        dice, seen = random.Random(seed), []
        for base in x, torch.zeros(3, 8, 2, dtype=x.dtype), x.permute(2, 0, 3, 1).clone():
            views = [random_view(base, dice) for _ in range(6)]
            for _ in views:
                random_view(base, dice).mul_(0.5).add_(x.mean().cos())
                seen.append(dice.choice(views).clone())
            seen.append(base.clone())
        return seen

    check(function)


def test_random_ops_have_their_distributions():
    model, count = nn.ParameterList([torch.zeros(7, 2)]), 20000

    def loss_fn(model):
        x = torch.zeros(count)
        draws = [torch.rand_like(x), x.clone().uniform_(2, 4), torch.normal(x + 1, 2)]
        draws += [
            torch.bernoulli(x + 0.3),
            torch.randint(3, 6, (count,)),
            x.clone().exponential_(2),
        ]
        draws = torch.stack([*draws, torch.randperm(count) / count])
        return -(model[0] * torch.stack([draws.mean(1), draws.std(1)], 1)).sum()

    step = compile_step(model, loss_fn, torch.optim.SGD(model.parameters(), 1), "cpu")
    step()
    step.sync()
    expected = [
        [0.5, 0.289],
        [3, 0.577],
        [1, 2],
        [0.3, 0.458],
        [4, 0.816],
        [0.5, 0.5],
        [0.5, 0.289],
    ]
    torch.testing.assert_close(model[0].data, torch.tensor(expected), rtol=0.04, atol=0)
