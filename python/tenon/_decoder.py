"""Decoder: generates tokens with an exported language model."""

import threading
import warnings
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _model
from ._arrays import Array, address, pack, to_shape
from ._c import check, create, ffi, interruptibly, lib, sized
from ._devices import Device, open_context, precision_of
from ._errors import ArgumentError
from ._model import ModelSource


@dataclass
class _Request:
    """All that a generation needs to go on after another has used the decoder."""

    sequences: list[list[int]]  # one that has stopped is empty
    inputs: list[tuple[bytes, int, Array]]
    sampling: dict[str, Any]
    stop_tokens: list[int]


class Decoder:
    """A language model, as optimum or onnxruntime-genai exports it, with its cache.

    Each call is given the whole text so far. Tokens that it starts with in common with the previous
    one are not read again, so a chat pays only for its new turn. Threads may share a decoder, and
    generations may alternate, at the price of reading again what differs.

    Args:
        capacity: The most tokens in a sequence, given and generated together. It is lowered to the
            positions that the model has.
        The others are those of InferenceSession.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        device: str | Device | None = None,
        capacity: int = lib.TN_DECODER_CAPACITY,
        *,
        precision: str = "full",
        strict: bool = False,
        quantize: int | None = None,
    ) -> None:
        _require(0 < capacity < 2**63, f"capacity must be a positive number, not {capacity}")
        self._options = sized(
            "tn_decoder_options", precision=precision_of(precision), capacity=capacity
        )
        with _model.model_file(path_or_bytes) as path:
            self._model = _model.load(open_context(device, strict), path, quantize)
        self._inputs = _model.port_types(self._model, lib.tn_onnx_input)
        self._lock = threading.RLock()
        self._served: _Request | None = None
        self._resize(1)

        info = sized("tn_decoder_info")
        check(lib.tn_decoder_get_info(self._decoder, info))
        self.capacity: int = info.capacity
        self.vocab_size: int = info.vocabulary
        if info.flags & lib.TN_DECODER_EACH_LENGTH:
            warnings.warn("this model needs a new plan for each token, which is slow", stacklevel=2)

    def _resize(self, batch: int) -> None:
        self._options.batch = batch
        arguments = (self._model, self._options)
        free = lib.tn_decoder_free
        self._decoder = create(lib.tn_onnx_decoder, *arguments, free=free, parents=(self._model,))
        self._batch = batch

    def generate(
        self,
        prompt_ids: Any,
        max_new_tokens: int = 64,
        temperature: float | None = 0.0,
        top_k: int | None = 0,
        top_p: float | None = 1.0,
        seed: int | None = 0,
        eos_token_id: int | Collection[int] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[int]:
        """Yields the tokens that follow a prompt of shape [T] or [1, T], as they are made.

        A temperature of 0 takes the likeliest token; any other draws from the `top_k` likeliest (0
        for all), and among those from the fewest that have `top_p` of their probability. A token of
        `eos_token_id` is the last that is yielded. A full cache is an error. `inputs` holds what
        else the model reads, such as an encoder's output; later calls may leave that out.
        None, as a generation config has it, stands for a setting's default.
        """
        settings = (max_new_tokens, temperature, top_k, top_p, seed, eos_token_id)
        steps = self.generate_batch([prompt_ids], *settings, inputs=inputs)
        return (token for (token,) in steps if token is not None)

    def generate_batch(
        self,
        prompts: Any,
        max_new_tokens: int = 64,
        temperature: float | None = 0.0,
        top_k: int | None = 0,
        top_p: float | None = 1.0,
        seed: int | None = 0,
        eos_token_id: int | Collection[int] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[list[int | None]]:
        """The same for prompts of any lengths. A step has None for a sequence that has stopped."""
        temperature, top_k, seed = temperature or 0.0, top_k or 0, seed or 0
        top_p = 1.0 if top_p is None else top_p
        if isinstance(eos_token_id, Set):
            eos_token_id = list(eos_token_id)
        _require(0 <= max_new_tokens < 2**63, f"max_new_tokens cannot be {max_new_tokens}")
        _require(0 < top_p <= 1, f"top_p must be above 0 and at most 1, not {top_p}")
        _require(0 <= seed < 2**64, f"seed must fit 64 bits without a sign, not {seed}")
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        stops = pack([] if eos_token_id is None else eos_token_id, lib.TN_I32, "eos_token_id")
        request = self._request(prompts, inputs, sampling, stops.ravel().tolist())
        with self._lock:
            self._serve(request)  # so that a mistake is raised by this call, not by the first step
        return self._steps(request, max_new_tokens)

    def _steps(self, request: _Request, count: int) -> Iterator[list[int | None]]:
        chosen = ffi.new("int32_t[]", len(request.sequences))
        for left in range(count, 0, -1):
            with self._lock:
                self._serve(request)
                interruptibly(lib.tn_decoder_next, self._decoder, left, chosen)
                for sequence, token in zip(request.sequences, chosen):
                    if token < 0 or token in request.stop_tokens:
                        sequence.clear()
                    else:
                        sequence.append(token)
            yield [token if token >= 0 else None for token in chosen]
            if not any(request.sequences):
                return

    def logits(self, prompt_ids: Any, *, inputs: Mapping[str, Any] | None = None) -> Array:
        """The float32 logits [V] of the token after the prompt, for choosing it oneself."""
        request = self._request([prompt_ids], inputs, {}, [])
        logits = np.empty(self.vocab_size, np.float32)
        with self._lock:
            self._serve(request)
            data = ffi.from_buffer("float[]", logits)
            interruptibly(lib.tn_decoder_logits, self._decoder, data, logits.size)
        return logits

    def explain(self) -> str:
        """The steps of the model's latest run, as InferenceSession.explain gives them."""
        plan = ffi.new("tn_plan **")
        with self._lock:
            check(lib.tn_decoder_plan(self._decoder, plan))
            return _model.explain(plan[0])

    def _request(
        self,
        prompts: Any,
        inputs: Mapping[str, Any] | None,
        sampling: dict[str, Any],
        stop_tokens: list[int],
    ) -> _Request:
        sequences = [_tokens_of(prompt) for prompt in prompts]
        _require(bool(sequences), "there is no prompt")
        packed = []
        for name, value in (inputs or {}).items():
            c_name, type = self._inputs.get(name) or _model.refuse(name, self._inputs, "input")
            packed.append((c_name, type, pack(value, type, f'input "{name}"').copy()))
        return _Request(sequences, packed, sampling, stop_tokens)

    def _serve(self, request: _Request) -> None:
        """Gives the tn_decoder the request's state, unless it has that."""
        if self._served is request:
            return
        self._served = None
        if len(request.sequences) != self._batch:
            self._resize(len(request.sequences))
        decoder = self._decoder
        for name, type, array in request.inputs:
            shape = to_shape(array.shape)
            check(lib.tn_decoder_set_input(decoder, name, type, shape, address(array)))
        for number, tokens in enumerate(request.sequences):
            check(lib.tn_decoder_set_tokens(decoder, number, tokens, len(tokens)))
        stops = ffi.new("int32_t[]", request.stop_tokens)
        fields = {"stop_tokens": stops, "stop_count": len(stops), **request.sampling}
        check(lib.tn_decoder_set_sampling(decoder, sized("tn_sampling", **fields)))
        self._served = request


def _require(condition: bool, reason: str) -> None:
    if not condition:
        raise ArgumentError(reason)


def _tokens_of(prompt: Any) -> list[int]:
    _require(not isinstance(prompt, str), "a prompt is the ids that a tokenizer gives, not text")
    ids = pack(prompt, lib.TN_I32, "the prompt")
    _require(
        ids.shape in ((ids.size,), (1, ids.size)), f"a prompt cannot have the shape {ids.shape}"
    )
    _require(ids.size > 0, "the prompt is empty")
    tokens: list[int] = ids.ravel().tolist()
    return tokens
