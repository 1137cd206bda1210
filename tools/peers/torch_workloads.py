"""The workloads of `tenon bench` in PyTorch, each in the forms that may be its fastest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_networks import Gpt, Llama, residual_network

Step = Callable[[], object]
Function = Callable[..., Tensor]

NNUE_FEATURES = 768
NNUE_ACTIVE = 32
NNUE_OUTPUTS = 8
KING_BUCKETS = 10
IMAGENET_CLASSES = 1000


@dataclass(frozen=True)
class Case:
    """A workload at the shape that `tenon bench` reported, and where PyTorch runs it."""

    workload: str
    batch: int
    width: int
    transpose: str
    layers: int
    heads: int
    tokens: int
    vocabulary: int
    key_heads: int
    hidden: int
    gradient: bool
    recompute: bool
    device: str
    compiled: bool = False

    def uniform(self, *shape: int, dtype: Any = torch.float32) -> Tensor:
        return torch.empty(shape, device=self.device, dtype=dtype).uniform_(-1, 1)

    def indices(self, limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, device=self.device)

    def prepare(self, function: Function) -> Function:
        if self.compiled:
            function = torch.compile(function, dynamic=False)
        return function

    def autocast(self) -> Any:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.workload.endswith("-bf16"))

    def adam(self, kind: Any, parameters: Any) -> Any:
        return kind(parameters, lr=1e-3, fused=True, capturable=self.device == "cuda")


def training(case: Case, loss: Function, optimizer: Any, *inputs: Tensor) -> Step:
    prepared = case.prepare(loss)

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        prepared(*inputs).backward()
        optimizer.step()

    return step


def classifier(case: Case, model: Any, optimizer: Any, images: Tensor, classes: int = 10) -> Step:
    def loss(x: Tensor, labels: Tensor) -> Tensor:
        with case.autocast():
            return functional.cross_entropy(model(x), labels)

    return training(case, loss, optimizer, images, case.indices(classes, case.batch))


def dense_layers(*sizes: int) -> list[Any]:
    layers = []
    for inputs, outputs in zip(sizes, sizes[1:]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    return layers[:-1]


def mlp(case: Case) -> Step:
    model = nn.Sequential(*dense_layers(784, 512, 256, 10)).to(case.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=True)
    return classifier(case, model, optimizer, case.uniform(case.batch, 784))


def lenet(case: Case, layout: Any) -> Step:
    layers = []
    for convolution in nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5):
        layers += [convolution, nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), *dense_layers(400, 120, 84, 10))
    model.to(case.device, memory_format=layout)
    images = case.uniform(case.batch, 1, 28, 28).to(memory_format=layout)
    return classifier(case, model, case.adam(torch.optim.Adam, model.parameters()), images)


def convnet(case: Case, layout: Any) -> Step:
    layers = []
    for inputs, outputs in (3, 64), (64, 128), (128, 256):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4096, 10))
    model.to(case.device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    images = case.uniform(case.batch, 3, 32, 32).to(memory_format=layout)
    return classifier(case, model, optimizer, images)


def resnet(case: Case, layout: Any) -> Step:
    model = residual_network(case.layers // 8, IMAGENET_CLASSES)
    model.to(case.device, memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    images = case.uniform(case.batch, 3, case.width, case.width).to(memory_format=layout)
    return classifier(case, model, optimizer, images, IMAGENET_CLASSES)


def gpt(case: Case) -> Step:
    with torch.device(case.device):
        model = Gpt(case.layers, case.width, case.heads, case.tokens, case.vocabulary)

    def loss(tokens: Tensor, labels: Tensor) -> Tensor:
        with case.autocast():
            logits = model(tokens, case.recompute)
            return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    tokens, labels = (case.indices(case.vocabulary, case.batch, case.tokens) for _ in range(2))
    return training(case, loss, case.adam(torch.optim.AdamW, model.parameters()), tokens, labels)


def attention(case: Case, dtype: Any, backends: list[Any]) -> Step:
    shape = case.batch, case.heads, case.tokens, case.width
    q, k, v = (case.uniform(*shape, dtype=dtype) for _ in range(3))
    operands = [tensor.requires_grad_(case.gradient) for tensor in (q.mul_(4), k, v)]
    dy = case.uniform(*shape, dtype=dtype) if case.gradient else None

    def step() -> object:
        with sdpa_kernel(backends, set_priority=True):
            y = functional.scaled_dot_product_attention(*operands, is_causal=True)
        return torch.autograd.grad(y, operands, dy) if case.gradient else y

    return step


def sum_by_bag(features: Tensor, table: Tensor) -> Tensor:
    return functional.embedding_bag(features, table, mode="sum")


def sum_by_product(features: Tensor, table: Tensor) -> Tensor:
    counts = table.new_zeros(features.shape[0], table.shape[0])
    return counts.scatter_add_(1, features, table.new_ones(features.shape)) @ table


def nnue(case: Case, sum_rows: Function, kings: int, joined: bool) -> Step:
    def weights(*shape: int) -> Tensor:
        return nn.Parameter(case.uniform(*shape) * NNUE_FEATURES**-0.5)

    rows = NNUE_FEATURES * kings
    table, bias = weights(rows, case.width), weights(case.width)
    shared = [weights(NNUE_FEATURES, case.width)] if kings > 1 else []
    head = nn.Linear(2 * case.width, NNUE_OUTPUTS).to(case.device)

    def activate(features: Tensor, whole: Tensor) -> Tensor:
        return (sum_rows(features, whole) + bias).clamp(0, 1).square()

    def loss(ours: Tensor, theirs: Tensor, bucket: Tensor, target: Tensor) -> Tensor:
        whole = table + shared[0].repeat(kings, 1) if shared else table
        if joined:
            hidden = activate(torch.cat([ours, theirs], 1).view(-1, NNUE_ACTIVE), whole)
        else:
            hidden = torch.cat([activate(ours, whole), activate(theirs, whole)], 1)
        scores = head(hidden.view(-1, 2 * case.width)).gather(1, bucket)
        return functional.mse_loss(scores.sigmoid(), target)

    optimizer = case.adam(torch.optim.AdamW, [table, bias, *shared, *head.parameters()])
    ours, theirs = (case.indices(rows, case.batch, NNUE_ACTIVE) for _ in range(2))
    bucket = case.indices(NNUE_OUTPUTS, case.batch, 1)
    return training(case, loss, optimizer, ours, theirs, bucket, case.uniform(case.batch, 1).abs())


def swiglu(case: Case, dtype: Any) -> Step:
    gate, up = (case.uniform(case.width, 1024, dtype=dtype) / 32 for _ in range(2))
    down = case.uniform(1024, case.width, dtype=dtype) * case.width**-0.5

    def forward(x: Tensor) -> Tensor:
        hidden = functional.silu(functional.linear(x, gate)) * functional.linear(x, up)
        return functional.linear(hidden, down)

    return partial(case.prepare(forward), case.uniform(case.batch, 1024, dtype=dtype))


def xent(case: Case) -> Step:
    logits = case.uniform(case.batch, case.width).mul_(4).requires_grad_()
    labels = case.indices(case.width, case.batch)

    def mean_loss(x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(x, y)

    loss = case.prepare(mean_loss)
    return lambda: torch.autograd.grad(loss(logits, labels), logits)


def adam(case: Case) -> Step:
    values = nn.Parameter(case.uniform(case.width))
    values.grad = case.uniform(case.width)
    step: Step = case.adam(torch.optim.Adam, [values]).step
    return step


def gemm(case: Case, dtype: Any) -> Step:
    rows, side = case.batch, case.width
    if case.transpose in ("a", "both"):
        a = case.uniform(side, rows, dtype=dtype).T
    else:
        a = case.uniform(rows, side, dtype=dtype)
    b = case.uniform(side, side, dtype=dtype)
    b = b.T if case.transpose in ("b", "both") else b
    return partial(torch.mm, a, b, out=a.new_empty(rows, side))


def generation(case: Case, is_prompt: bool) -> Step:
    """The position is a constant, which spares PyTorch a mask."""
    size, rows = case.width // case.heads, case.tokens + (not is_prompt)
    count = rows if is_prompt else 1
    with torch.device(case.device):
        sizes = case.width, case.heads, case.key_heads, case.hidden
        model = Llama(case.layers, case.vocabulary, *sizes).half().requires_grad_(False)
        frequencies = 5e5 ** (-torch.arange(0, size, 2) / size)
        angles = torch.outer(torch.arange(rows - count, rows), frequencies)
    shape = case.batch, case.key_heads, rows, size
    caches = [[case.uniform(*shape, dtype=torch.half) for _ in "kv"] for _ in range(case.layers)]
    tokens = case.indices(case.vocabulary, case.batch, count)
    for block in model.blocks:  # they share one compilation, where the whole takes minutes
        block.forward = case.prepare(block.forward)
    return partial(model, tokens, caches, angles.cos().half(), angles.sin().half())


Forms = dict[str, Callable[[Case], Step]]


def in_both_layouts(build: Callable[..., Step]) -> Forms:
    return {
        "nchw": partial(build, layout=torch.contiguous_format),
        "nhwc": partial(build, layout=torch.channels_last),
    }


def nnue_forms(kings: int) -> Forms:
    return {
        name + suffix: partial(nnue, sum_rows=sum_rows, kings=kings, joined=joined)
        for name, sum_rows in (("bag", sum_by_bag), ("one-hot", sum_by_product))
        for suffix, joined in (("", False), (" joined", True))
    }


def attention_forms(dtype: Any) -> Forms:
    """Each prefers one kernel, and takes the next where the device or the shape rules that out."""
    backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return {
        "flash": partial(attention, dtype=dtype, backends=backends),
        "cudnn": partial(attention, dtype=dtype, backends=[SDPBackend.CUDNN_ATTENTION, *backends]),
    }


LARGE_MODELS: dict[str, Forms] = {
    "resnet": in_both_layouts(resnet),
    "resnet-bf16": in_both_layouts(resnet),
    "gpt": {"": gpt},
    "gpt-bf16": {"": gpt},
    "attention": attention_forms(torch.float32),
    "attention-f16": attention_forms(torch.float16),
    "decode-f16": {"": partial(generation, is_prompt=False)},
    "prefill-f16": {"": partial(generation, is_prompt=True)},
}

WORKLOADS: dict[str, Forms] = {
    "mlp": {"": mlp},
    "lenet": in_both_layouts(lenet),
    "convnet": in_both_layouts(convnet),
    "nnue": nnue_forms(1),
    "nnue-kings": nnue_forms(KING_BUCKETS),
    "swiglu": {"": partial(swiglu, dtype=torch.float32)},
    "swiglu-f16": {"": partial(swiglu, dtype=torch.float16)},
    "xent": {"": xent},
    "adam": {"": adam},
    "gemm": {"": partial(gemm, dtype=torch.float32)},
    "gemm-f16": {"": partial(gemm, dtype=torch.float16)},
    **LARGE_MODELS,
}

# One library call each, which leaves torch.compile nothing to fuse.
SINGLE_CALLS = {"adam", "gemm", "gemm-f16", "attention", "attention-f16"}
