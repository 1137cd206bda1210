"""Decoder, against ONNX Runtime reading the whole text anew for each token."""

import _thread
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from llama_file import TINY, llama_model, random_weights

import tenon

MODEL = llama_model(TINY, random_weights(), positions=1 << 16).SerializeToString()
RUNTIME = onnxruntime.InferenceSession(MODEL)
PROMPT = [5, 17, 3, 150, 42]


def expected_logits(tokens):
    feed = {"input_ids": np.int64([tokens]), "attention_mask": np.ones((1, len(tokens)), np.int64)}
    feed |= {port.name: np.zeros((1, 2, 0, 32), np.float32) for port in RUNTIME.get_inputs()[2:]}
    return RUNTIME.run(["logits"], feed)[0][0, -1]


def expected(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(expected_logits(tokens).argmax()))
    return tokens[len(prompt) :]


@pytest.fixture(scope="module")
def decoder():
    return tenon.Decoder(MODEL, device="cpu", capacity=32)


@pytest.mark.parametrize("device", ["cpu", "vulkan"], indirect=True)
def test_greedy_tokens_are_onnx_runtimes(device):
    decoder = tenon.Decoder(MODEL, device=device, capacity=32, strict=True)
    tokens = list(decoder.generate(PROMPT, max_new_tokens=12))
    assert tokens == expected(PROMPT, 12) and len(set(tokens)) > 4
    assert {type(token) for token in tokens} == {int}
    assert device in decoder.explain()


@pytest.mark.parametrize(
    "prompt",
    [tuple(PROMPT), np.int64([PROMPT]), np.repeat(PROMPT, 2)[::2], torch.tensor([PROMPT])],
)
def test_a_prompt_comes_in_any_form(decoder, prompt):
    assert list(decoder.generate(prompt, np.int64(3))) == expected(PROMPT, 3)


def test_a_stop_token_is_the_last_and_the_chat_goes_on(decoder):
    tokens = expected(PROMPT, 8)
    first = tokens[: tokens.index(tokens[3]) + 1]
    for stop in (tokens[3], [199, tokens[3]], {tokens[3]}):
        assert list(decoder.generate(PROMPT, 8, eos_token_id=stop)) == first
    assert list(decoder.generate(PROMPT + first, 8 - len(first))) == tokens[len(first) :]
    assert list(decoder.generate(PROMPT, 0)) == []


def test_sampling_follows_its_settings(decoder):
    def draw(**settings):
        return list(decoder.generate(PROMPT, 16, temperature=2.0, **settings))

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert draw(top_k=1) == draw(top_p=1e-6) == expected(PROMPT, 16)
    assert list(decoder.generate(PROMPT, 4, None, None, None, None)) == expected(PROMPT, 4)


def test_logits_are_given(decoder):
    np.testing.assert_allclose(decoder.logits(PROMPT), expected_logits(PROMPT), atol=1e-4)


def test_a_batch_has_prompts_of_any_length(decoder):
    prompts = [PROMPT, [7]]
    wanted = [expected(prompt, 4) for prompt in prompts]
    stop = wanted[0][1]
    steps = list(decoder.generate_batch(prompts, 4, eos_token_id=stop))
    assert list(zip(*steps)) == [(wanted[0][0], stop, None, None), tuple(wanted[1])]


def test_generations_may_alternate_and_come_from_threads(decoder):
    prompts = [PROMPT, PROMPT[:2], [9, 9]]
    wanted = [expected(prompt, 6) for prompt in prompts]
    assert list(zip(*(decoder.generate(prompt, 6) for prompt in prompts))) == list(zip(*wanted))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: list(decoder.generate(prompt, 6)), prompts)) == wanted


def test_further_inputs_reach_the_model():
    model = onnx.load_from_string(MODEL)
    model.graph.input.append(onnx.helper.make_tensor_value_info("sign", onnx.TensorProto.FLOAT, []))
    model.graph.node[-1].input[0] = "signed"
    model.graph.node.insert(-1, onnx.helper.make_node("Mul", ["z", "sign"], ["signed"]))
    decoder, wanted = tenon.Decoder(model, "cpu"), expected_logits(PROMPT)
    with pytest.raises(ValueError, match="sign"):
        decoder.logits(PROMPT)
    assert next(decoder.generate(PROMPT, inputs={"sign": 1})) == wanted.argmax()
    assert next(decoder.generate(PROMPT, inputs={"sign": -1})) == wanted.argmin()
    np.testing.assert_allclose(decoder.logits(PROMPT), -wanted, atol=1e-4)


def test_a_generation_keeps_its_decoder():
    tokens = tenon.Decoder(MODEL, "cpu").generate(PROMPT, 3)
    assert list(tokens) == expected(PROMPT, 3)


def test_a_full_cache_is_an_error_after_the_tokens_that_fit(decoder):
    tokens = []
    with pytest.raises(tenon.ArgumentError, match="32"):
        tokens.extend(decoder.generate(PROMPT, 100))
    assert tokens == expected(PROMPT, 32 - len(PROMPT))


@pytest.mark.parametrize(
    "mistake, reason",
    [
        ({"prompt_ids": []}, "empty"),
        ({"prompt_ids": "Hello"}, "not text"),
        ({"prompt_ids": [[1], [2]]}, "shape"),
        ({"prompt_ids": [1.5]}, "1.5"),
        ({"prompt_ids": [200]}, "200"),
        ({"prompt_ids": [-1]}, "-1"),
        ({"prompt_ids": [1] * 33}, "32"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"top_k": -1}, "top.k"),
        ({"top_p": 0}, "top_p"),
        ({"seed": -1}, "seed"),
        ({"inputs": {"image": 1}}, "no input 'image'"),
    ],
)
def test_a_mistake_is_raised_at_once_and_leaves_it_usable(decoder, mistake, reason):
    with pytest.raises(ValueError, match=reason):
        decoder.generate(**{"prompt_ids": PROMPT} | mistake)
    assert list(decoder.generate(PROMPT, 2)) == expected(PROMPT, 2)


def test_another_kind_of_model_is_refused(make_model):
    with pytest.raises(tenon.Error, match="input_ids|decoder"):
        tenon.Decoder(make_model("(float[2] x) => (float[2] y) {y = Neg(x)}"))


@pytest.mark.parametrize("bits, tolerance", [(8, 0.05), (4, 0.6)])
def test_weights_are_quantised_at_load(bits, tolerance):
    decoder, wanted = tenon.Decoder(MODEL, "cpu", quantize=bits), expected_logits(PROMPT)
    error = np.linalg.norm(decoder.logits(PROMPT) - wanted) / np.linalg.norm(wanted)
    assert error < tolerance and "matmul_quantized" in decoder.explain()


@pytest.mark.parametrize("prompt, count", [([1], 60000), ([1] * 60000, 1)], ids=["steps", "prompt"])
def test_ctrl_c_ends_a_generation(prompt, count):
    decoder = tenon.Decoder(MODEL, "cpu", capacity=1 << 16)
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        list(decoder.generate(prompt, count))
    assert list(decoder.generate([1] * 600, 3)) == expected([1] * 600, 3)
