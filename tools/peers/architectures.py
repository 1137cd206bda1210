#!/usr/bin/env python3
"""Trains tiny forms of well-known architectures with compile_step and with PyTorch.

An architecture trains if, with dropout off, its weights end within 1% of PyTorch's change to them
after a few steps of SGD. In tiny networks one ReLU that rounding turns the other way can move them
further, also between PyTorch's own f32 and f64; such a network must agree in f64. The exit status
is 1 if one does not train.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

import tenon.torch

Batch = dict[str, Tensor]
Case = tuple[nn.Module, Batch]

BOUND = 0.01
CLASSES, VOCABULARY, BATCH, TOKENS = 10, 96, 4, 16


class Classifier(nn.Module):
    """Gives a model of torchvision or timm the call of Hugging Face's."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixel_values: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.network(pixel_values)
        if isinstance(logits, dict):  # a segmentation
            logits = logits["out"]
            labels = labels[:, None, None].expand(-1, *logits.shape[2:])
        return {"loss": nn.functional.cross_entropy(logits, labels)}


def images(side: int, batch: int = BATCH) -> Batch:
    pixels = torch.randn(batch, 3, side, side)
    return {"pixel_values": pixels, "labels": torch.randint(CLASSES, (batch,))}


def from_torchvision(name: str, side: int = 64, **options: Any) -> Case:
    network = torchvision.models.get_model(name, num_classes=CLASSES, **options)
    return Classifier(network), images(side)


def from_timm(name: str, side: int = 64, **options: Any) -> Case:
    return Classifier(timm.create_model(name, num_classes=CLASSES, **options)), images(side)


def text(task: str) -> Batch:
    tokens = torch.randint(3, VOCABULARY, (BATCH, TOKENS))
    mask = torch.arange(TOKENS) < torch.tensor([TOKENS, 12, 7, 3])[:, None]
    labels = tokens.masked_fill(~mask, -100)
    labels = torch.randint(CLASSES, (BATCH,)) if "Classification" in task else labels
    return {"input_ids": tokens, "attention_mask": mask.long(), "labels": labels}


# Each configuration takes those of these names that it knows.
SMALL = {
    name: size
    for size, names in {
        1: "num_key_value_heads",
        2: "num_hidden_layers num_attention_heads encoder_layers decoder_layers num_decoder_layers "
        "encoder_attention_heads decoder_attention_heads",
        8: "rotary_dim sliding_window",
        16: "head_dim d_kv",
        32: "hidden_size embedding_size word_embed_proj_dim pooler_hidden_size",
        64: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim",
        VOCABULARY: "vocab_size",
    }.items()
    for name in names.split()
}


def from_transformers(
    kind: str, task: str, batch: Callable[[], Batch] | None = None, **own: Any
) -> Case:
    usual = transformers.AutoConfig.for_model(kind)
    fields = usual.to_dict()
    names = {usual.attribute_map.get(name, name): size for name, size in SMALL.items()}
    small = {name: size for name, size in names.items() if name in fields}
    rates = {name: 0.0 for name, it in fields.items() if "drop" in name and isinstance(it, float)}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
    settings = small | rates | tokens | {"num_labels": CLASSES} | own
    configuration = transformers.AutoConfig.for_model(kind, **settings)
    model = getattr(transformers, "AutoModelFor" + task).from_config(configuration)
    return model, batch() if batch else text(task)


def speech() -> Batch:
    return {"input_features": torch.randn(BATCH, 80, 40), "labels": text("")["labels"]}


def sound() -> Batch:
    return {"input_values": torch.randn(BATCH, 800), "labels": torch.randint(CLASSES, (BATCH,))}


def masks() -> Batch:
    return images(64) | {"labels": torch.randint(CLASSES, (BATCH, 64, 64))}


CAUSAL, MASKED, SEQUENCE = "CausalLM", "MaskedLM", "SequenceClassification"
ARCHITECTURES: dict[str, Callable[[], Case]] = {
    "resnet18": lambda: from_torchvision("resnet18"),
    "alexnet": lambda: from_torchvision("alexnet"),
    "squeezenet": lambda: from_torchvision("squeezenet1_1"),
    "googlenet": lambda: from_torchvision("googlenet", aux_logits=False, init_weights=True),
    "mobilenet_v2": lambda: from_torchvision("mobilenet_v2", width_mult=0.35),
    "mobilenet_v3": lambda: from_torchvision("mobilenet_v3_small"),
    "shufflenet": lambda: from_torchvision("shufflenet_v2_x0_5"),
    "efficientnet": lambda: from_torchvision("efficientnet_b0"),
    "regnet": lambda: from_torchvision("regnet_y_400mf"),
    "densenet": lambda: (Classifier(torchvision.models.DenseNet(8, (2, 2), 16)), images(32)),
    "lraspp": lambda: from_torchvision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "swin_v2": lambda: from_torchvision("swin_v2_t", 32),
    "vit": lambda: (
        Classifier(torchvision.models.VisionTransformer(32, 8, 2, 2, 32, 64)),
        images(32),
    ),
    "convnext_v2": lambda: from_timm("convnextv2_atto", depths=(1, 1, 1, 1)),
    "deit": lambda: from_timm("deit_tiny_patch16_224", img_size=64, depth=2),
    "mixer": lambda: from_timm("mixer_s32_224", img_size=64),
    "poolformer": lambda: from_timm("poolformer_s12"),
    "nfnet": lambda: from_timm("test_nfnet"),
    "mobilevit": lambda: from_timm("mobilevit_xxs"),
    "levit": lambda: from_timm("levit_128s", img_size=64),
    "eva02": lambda: from_timm("eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    "xcit": lambda: from_timm("xcit_nano_12_p16_224", depth=2),
    "gpt2": lambda: from_transformers("gpt2", CAUSAL),
    "bert": lambda: from_transformers("bert", SEQUENCE),
    "roberta": lambda: from_transformers("roberta", MASKED),
    "distilbert": lambda: from_transformers("distilbert", SEQUENCE),
    "albert": lambda: from_transformers("albert", MASKED),
    "deberta_v2": lambda: from_transformers(
        "deberta-v2", SEQUENCE, relative_attention=True, pos_att_type=["p2c", "c2p"]
    ),
    "modernbert": lambda: from_transformers("modernbert", MASKED),
    "t5": lambda: from_transformers("t5", "Seq2SeqLM"),
    "bart": lambda: from_transformers("bart", "Seq2SeqLM"),
    "llama": lambda: from_transformers("llama", CAUSAL),
    "qwen3": lambda: from_transformers("qwen3", SEQUENCE),
    "gemma2": lambda: from_transformers("gemma2", CAUSAL),
    "opt": lambda: from_transformers("opt", CAUSAL),
    "bloom": lambda: from_transformers("bloom", CAUSAL),
    "gpt_neox": lambda: from_transformers("gpt_neox", CAUSAL),
    "mixtral": lambda: from_transformers("mixtral", CAUSAL, num_local_experts=4),
    "mamba": lambda: from_transformers("mamba", CAUSAL, intermediate_size=64),
    "whisper": lambda: from_transformers(
        "whisper", "SpeechSeq2Seq", speech, max_source_positions=20
    ),
    "wav2vec2": lambda: from_transformers(
        "wav2vec2", "AudioClassification", sound, conv_dim=(16,) * 7, mask_time_prob=0.0
    ),
    "segformer": lambda: from_transformers(
        "segformer", "SemanticSegmentation", masks, num_attention_heads=[1, 2, 5, 8]
    ),
}


def without_dropout(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, (nn.modules.dropout._DropoutNd, torchvision.ops.StochasticDepth)):
            module.p = 0.0
    return model.train()


def loss_of(model: nn.Module, batch: Batch) -> Tensor:
    return model(**batch)["loss"]


def trained_by_pytorch(model: nn.Module, batch: Batch, steps: int, rate: float) -> nn.Module:
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
    return model


def weights_of(model: nn.Module) -> Tensor:
    return nn.utils.parameters_to_vector(model.parameters()).detach().double()


def distance(model: nn.Module, batch: Batch, device: str, steps: int, rate: float) -> float:
    """From PyTorch's weights after those steps, as a share of its change to them."""
    start, expected = weights_of(model), weights_of(trained_by_pytorch(model, batch, steps, rate))
    optimizer = torch.optim.SGD(model.parameters(), rate)
    step = tenon.torch.compile_step(model, loss_of, optimizer, device)
    for _ in range(steps):
        step(batch)
    step.sync()
    return float((weights_of(model) - expected).norm() / (expected - start).norm())


def distance_in(dtype: torch.dtype, name: str, flags: argparse.Namespace) -> float:
    torch.manual_seed(0)
    model, batch = ARCHITECTURES[name]()
    batch = {key: it.to(dtype) if it.is_floating_point() else it for key, it in batch.items()}
    return distance(without_dropout(model).to(dtype), batch, flags.device, flags.steps, flags.rate)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(ARCHITECTURES))
    parser.add_argument("--device", default="cpu", help="Tenon's")
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--rate", type=float, default=1e-4)
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(ARCHITECTURES):
        parser.error(f"there is no architecture called {', '.join(unknown)}")
    transformers.logging.set_verbosity_error()
    names, failed = flags.names or list(ARCHITECTURES), []
    for name in names:
        try:
            off = distance_in(torch.float32, name, flags)
            outcome = f"{off:.4%} off"
            if not off <= BOUND:
                off = distance_in(torch.float64, name, flags)
                outcome += f", and {off:.4%} in f64"
        except tenon.Error as error:
            off, outcome = float("inf"), str(error)
        failed += [] if off <= BOUND else [name]
        print(f"{name:14}{outcome}", flush=True)
    print(
        f"{len(names) - len(failed)} of {len(names)} train", *(["; not:", *failed] * bool(failed))
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
