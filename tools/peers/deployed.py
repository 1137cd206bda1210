"""Models as people deploy them, each with sample inputs. Fetched, or made with random weights.

The libraries that make a model are imported only when it is asked for.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from safetensors.numpy import save_file

Tensors = dict[str, Any]
OPSET = 17


def fetch(repository: str, name: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), path)


def export(module: Any, inputs: Tensors, outputs: list[str], path: Path, **options: Any) -> None:
    import torch

    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(value) for value in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=outputs,
        opset_version=OPSET,
        dynamo=False,
        **options,
    )


def seeded() -> Any:
    """Seeds PyTorch's weights, and gives a generator for inputs."""
    import torch

    torch.manual_seed(0)
    return np.random.default_rng(0)


def piper(path: Path) -> Tensors:
    fetch("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    phonemes = np.zeros((1, 61), np.int64)  # a blank stands between each two
    phonemes[0, ::2] = np.random.default_rng(0).integers(14, 39, 31)
    scales = np.array([0, 1, 0], np.float32)  # of the noise, the length and the durations' noise
    return {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": scales}


def kokoro(path: Path) -> Tensors:
    """Where its source is silent, the phases of that source's spectrum are rounding noise, which
    no two runtimes share. So they are scaled by 0, as Piper's noise is."""
    import onnx

    fetch("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", path)
    model = onnx.load(path)
    nodes = model.graph.node
    at = next(i for i, node in enumerate(nodes) if node.name.endswith("/generator/Concat_3"))
    scaling = onnx.helper.make_node("Mul", [nodes[at].input[1], "phase_scale"], ["scaled_phases"])
    nodes[at].input[1] = "scaled_phases"
    nodes.insert(at, scaling)
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("phase_scale", onnx.TensorProto.FLOAT, [1])
    )
    onnx.save(model, path)
    generator = np.random.default_rng(0)
    tokens = np.pad(generator.integers(43, 69, (1, 18)), ((0, 0), (1, 1)))
    style = generator.normal(0, 0.1, (1, 256)).astype(np.float32)
    speed, phase_scale = np.ones(1, np.float32), np.zeros(1, np.float32)
    return {"input_ids": tokens, "style": style, "speed": speed, "phase_scale": phase_scale}


def calibrate(network: Any, images: Any) -> None:
    """Gives batch norms the images' statistics, without which a random network's signal fades."""
    import torch

    network.eval()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    with torch.no_grad():
        network(torch.from_numpy(images))


def pictures(generator: Any, count: int, size: int) -> Any:
    """Coloured squares, which vary more over an image than noise does."""
    squares = generator.uniform(0, 1, (count, 3, 8, 8)).astype(np.float32)
    return squares.repeat(size // 8, 2).repeat(size // 8, 3)


def ssdlite(path: Path) -> Tensors:
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    images = pictures(seeded(), 8, 320)
    # Random weights give each class about 1/91, so few boxes pass this, as with trained ones.
    network = ssdlite320_mobilenet_v3_large(weights_backbone=None, score_thresh=0.04)
    calibrate(network, images)
    inputs = {"images": images[:1]}
    export(network, inputs, ["boxes", "scores", "labels"], path)
    return inputs


def deeplabv3(path: Path) -> Tensors:
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    images = pictures(seeded(), 4, 224)
    network = deeplabv3_mobilenet_v3_large(weights_backbone=None)
    calibrate(network, images)
    inputs = {"images": images[:1]}
    export(network, inputs, ["classes"], path)
    return inputs


def lstm(path: Path, steps: int, **options: Any) -> Tensors:
    import torch

    inputs = {"x": seeded().normal(size=(steps, 1, 256)).astype(np.float32)}
    sample = {"x": inputs["x"][:2]}
    open_sizes = {"x": {0: "steps"}, "y": {0: "steps"}}
    export(
        torch.nn.LSTM(256, 256, **options), sample, ["y", "h", "c"], path, dynamic_axes=open_sizes
    )
    return inputs


def minilm_optimized(path: Path) -> Tensors:
    from onnxruntime.transformers.optimizer import optimize_model

    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = {
        "input_ids": tokens,
        "attention_mask": (np.arange(128) < 120).astype(np.int64)[None],
        "token_type_ids": np.zeros_like(tokens),
    }
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / "minilm.onnx"
        fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", plain)
        optimized = optimize_model(str(plain), "bert", num_heads=12, hidden_size=384)
    optimized.save_model_to_file(str(path))
    return inputs


def minilm(path: Path, name: str = "model") -> Tensors:
    fetch("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx", path)
    ids = np.random.default_rng(0).integers(1000, 20_000, (1, 128))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def quantized_resnet18(path: Path, form: str, activations: str) -> Tensors:
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
    from torchvision.models import resnet18

    images, network = pictures(seeded(), 4, 224), resnet18()
    calibrate(network, images)
    samples = iter([{"images": image[None]} for image in images])
    inputs = {"images": images[:1]}
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder) / "resnet18.onnx"
        export(network, inputs, ["classes"], plain)
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        quantize_static(
            plain, path, reader, QuantFormat[form], activation_type=QuantType[activations]
        )
    return inputs


def smollm2(path: Path, precision: str) -> Tensors:
    """As onnxruntime-genai builds it for the CPU. A decoder has no inputs of its own."""
    import onnx

    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        command += ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", precision]
        command += ["-o", folder, "-c", f"{folder}/cache", "--extra_options", "hf_token=false"]
        subprocess.run(command, stdout=sys.stderr, check=True)
        onnx.save(onnx.load(f"{folder}/model.onnx"), path)
    return {}


def smollm2_q4(path: Path) -> Tensors:
    """The quantiser leaves the activations in f32, unlike that builder."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    plain = provide("smollm2", path.parent)
    quantizer = MatMulNBitsQuantizer(str(plain), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return {}


MAKERS: dict[str, Callable[[Path], Tensors]] = {
    "piper": piper,
    "kokoro": kokoro,
    "ssdlite": ssdlite,
    "bilstm": lambda path: lstm(path, 128, num_layers=2, bidirectional=True),
    "long-lstm": lambda path: lstm(path, 10_000),
    "minilm": minilm,
    "minilm-optimized": minilm_optimized,
    "deeplabv3": deeplabv3,
    "minilm-quantized": lambda path: minilm(path, "model_quantized"),
    "resnet18-qdq": lambda path: quantized_resnet18(path, "QDQ", "QInt8"),
    "resnet18-qoperator": lambda path: quantized_resnet18(path, "QOperator", "QUInt8"),
    "smollm2": lambda path: smollm2(path, "fp32"),
    "smollm2-q4": smollm2_q4,
    "smollm2-int4": lambda path: smollm2(path, "int4"),
}

# Kokoro sums its pitch to angles of thousands, which f32 holds only to 5e-4. ONNX Runtime differs
# from itself by 2e-3 there when its optimiser is turned off.
TOLERANCES = {"kokoro": 1e-2}
# Where activations are quantised, a last bit moves some to the next level, and layers spread that.
TOLERANCES |= dict.fromkeys(["minilm-quantized", "resnet18-qdq", "resnet18-qoperator"], 0.1)
TOLERANCES["smollm2-int4"] = 0.1


def inputs_beside(model: Path) -> Path:
    return model.with_suffix(".in.safetensors")


def provide(name: str, folder: Path) -> Path:
    """The model's file in `folder`, where it is made unless it is there with its inputs."""
    path = folder / f"{name}.onnx"
    if not (path.exists() and inputs_beside(path).exists()):
        folder.mkdir(parents=True, exist_ok=True)
        save_file(MAKERS[name](path), inputs_beside(path))
    return path
