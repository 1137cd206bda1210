"""InferenceSession, as a user of ONNX Runtime would use it."""

import dataclasses
import gc
import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import tenon

AFFINE = """(float[rows, 3] x, int32[?] ids, float[3] bias) => (float[rows, 3] y, float[?] picked)
    <float[3] bias = {1, 2, 3}, float[4] table = {10, 20, 30, 40}>
    {y = Add(x, bias)  picked = Gather(table, ids)}"""
COUNTER = """(int64 trips, float[64, 64] x) => (float[64, 64] y) {
    y = Loop(trips, , x) <body = b (int64 i, bool go, float[64, 64] v) => (bool on, float[64, 64] w)
    {on = Identity(go)  one = Constant<value_float = 1.0>()  w = Add(v, one)}>}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FEED = {"x": X, "ids": np.int32([3, 0])}


@pytest.fixture
def affine(make_model):
    return tenon.InferenceSession(make_model(AFFINE), device="cpu")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_it_answers_as_onnx_runtime_does(make_model, device):
    model = make_model(AFFINE)
    model.doc_string, model.domain, model.model_version = "Adds", "org.example", 7
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    ours = tenon.InferenceSession(model.SerializeToString(), device=device, strict=True)
    theirs = onnxruntime.InferenceSession(model.SerializeToString())
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        wanted = [(port.name, port.shape, port.type) for port in getattr(theirs, method)()]
        assert [(port.name, port.shape, port.type) for port in getattr(ours, method)()] == wanted
    for field, value in dataclasses.asdict(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)
    runs = [
        (None, FEED),
        (["picked", "y"], FEED | {"bias": np.float32([0, 0, 1])}),
        (["y"], {"x": X[:1], "ids": np.int32([])}),
        ([], FEED | {"x": X[:0]}),
    ]
    for names, feed in runs:
        for got, wanted in zip(ours.run(names, feed), theirs.run(names, feed), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)
    assert device in ours.explain()


def test_a_model_comes_in_any_form(make_model, tmp_path):
    model, path = make_model(AFFINE), tmp_path / "modèle 1.onnx"
    content = model.SerializeToString()
    path.write_bytes(content)
    for source in (path, str(path), content, bytearray(content), memoryview(content), model):
        session = tenon.InferenceSession(source, None, ["CPUExecutionProvider"], sess_options=None)
        assert session.get_providers() == ["cpu:0"]
        assert "Nothing has run" in session.explain()
        assert session.run(["picked"], FEED)[0].tolist() == [40, 10]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X[::-1].copy()[::-1],
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 3),
        X.tolist(),
        X.astype(np.float64),
        X.astype(np.int64),
        X.astype(">f4"),
        np.ma.array(X),
        memoryview(X),
        OnlyDLPack(X),
        OnlyDLPack(np.asfortranarray(X, np.float64)),
        torch.tensor(X, requires_grad=True),
        torch.tensor(X.T.copy()).T.bfloat16(),
    ],
)
def test_an_array_comes_in_any_form(affine, x):
    y, picked = affine.run(None, {"x": x, "ids": [3, 0]})
    assert (y.dtype, y.tolist(), picked.tolist()) == (np.float32, [[1, 3, 5], [4, 6, 8]], [40, 10])


def test_outputs_are_the_callers_own(affine):
    (first,) = affine.run(["y"], FEED)
    affine.run(["y"], FEED | {"x": X * 0})
    assert first.flags.writeable and first.tolist() == [[1, 3, 5], [4, 6, 8]]


def test_scalars_and_bf16_pass(make_model):
    model = make_model("(bfloat16 x, bool b) => (bfloat16 y, bool c) {y = Neg(x)  c = Not(b)}")
    y, c = tenon.InferenceSession(model, "cpu").run(None, {"x": 1.5, "b": True})
    assert (y.shape, y.dtype, y.item(), c.dtype, c.item()) == ((), np.float32, -1.5, bool, False)


@pytest.mark.parametrize(
    "names, feed, kind, reason",
    [
        (None, {"x": X}, ValueError, "'ids'.* missing"),
        (None, FEED | {"z": X}, ValueError, "no input 'z'; it has .'x'"),
        (["z"], FEED, ValueError, "no output 'z'; it has .'y'"),
        ("y", FEED, ValueError, "a list of output names"),
        (None, [X], ValueError, "a dict"),
        (None, FEED | {"x": X.T}, ValueError, "x"),
        (None, FEED | {"ids": [2**31]}, ValueError, "2147483648, which does not fit i32"),
        (None, FEED | {"ids": [4]}, IndexError, "4"),
    ],
)
def test_a_mistake_is_named_and_leaves_it_usable(make_model, device, names, feed, kind, reason):
    session = tenon.InferenceSession(make_model(AFFINE), device)
    session.run(None, FEED)
    with pytest.raises(kind, match=reason) as raised:
        session.run(names, feed)
    assert isinstance(raised.value, tenon.Error)
    assert session.run(None, FEED)[1].tolist() == [40, 10]


def test_what_cannot_be_loaded_raises_the_builtin_that_fits(make_model, tmp_path):
    good, unknown = make_model(AFFINE), make_model("(float[2] x) => (float[2] y) {y = a.Frob(x)}")
    for source, options, kind, reason in [
        (tmp_path / "absent.onnx", {}, FileNotFoundError, "absent.onnx"),
        (good.SerializeToString()[:50], {}, ValueError, "^the model's bytes: .*truncated"),
        (b"", {}, ValueError, "empty"),
        (3, {}, ValueError, "not int"),
        (unknown, {}, NotImplementedError, "Frob"),
        (good, {"device": "abacus"}, ValueError, "abacus"),
        (good, {"sess_options": onnxruntime.SessionOptions()}, ValueError, "cpu:threads"),
        (good, {"device": 0}, ValueError, "such as"),
        (good, {"precision": "double"}, ValueError, "one of full, half"),
        (good, {"quantize": 3}, ValueError, "4, 8 or None"),
    ]:
        with pytest.raises(kind, match=reason) as raised:
            tenon.InferenceSession(source, **options)
        assert isinstance(raised.value, tenon.Error)


def test_running_out_of_memory_is_a_memory_error(make_model):
    model = make_model("(float x, int64[1] n) => (float[?] y) {y = Expand(x, n)}")
    session = tenon.InferenceSession(model, "cpu")
    with pytest.raises(MemoryError):
        session.run(None, {"x": 1, "n": [2**50]})
    assert session.run(None, {"x": 1, "n": [2]})[0].tolist() == [1, 1]


def test_threads_get_their_own_results_and_errors(make_model, device):
    session = tenon.InferenceSession(make_model(AFFINE), device)

    def run(number):
        try:
            return session.run(["picked"], {"x": X, "ids": [number % 5] * (1 + number % 2)})[0][0]
        except IndexError:
            return 50

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, range(200))) == [10, 20, 30, 40, 50] * 40


def interrupted(work):
    """Sends Ctrl-C from another thread, which therefore must be able to run meanwhile."""
    main = threading.main_thread().ident
    timer = threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        work()
    timer.join()


def test_ctrl_c_ends_a_loop(make_model, device):
    session = tenon.InferenceSession(make_model(COUNTER), device, loop_limit=2**62)
    x = np.zeros((64, 64))
    interrupted(lambda: session.run(None, {"trips": 2**61, "x": x}))
    assert (session.run(None, {"trips": 3, "x": x})[0] == 3).all()


def test_ctrl_c_ends_a_long_run(make_model):
    # To its end this would take many minutes.
    products = " ".join(f"v{layer + 1} = MatMul(v{layer}, v0)" for layer in range(2000))
    model = make_model(f"(float[n, n] v0) => (float[n, n] v2000) {{{products}}}")
    session = tenon.InferenceSession(model, "cpu")
    interrupted(lambda: session.run(None, {"v0": np.eye(2048)}))
    assert session.run(None, {"v0": -np.eye(2)})[0].tolist() == [[-1, 0], [0, -1]]


def test_a_handler_that_returns_lets_the_run_go_on(make_model):
    session = tenon.InferenceSession(make_model(COUNTER), "cpu")
    x, inner = np.zeros((64, 64)), []

    def handle(number, frame):
        time.sleep(0.1)
        inner.append(session.run(None, {"trips": 2, "x": x})[0][0, 0])

    before = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    try:
        (y,) = session.run(None, {"trips": 100_000, "x": x})
    finally:
        signal.signal(signal.SIGALRM, before)
    assert (y[0, 0], inner) == (100_000, [2])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_child_of_a_fork_goes_on_or_is_refused(make_model, device):
    sessions = [tenon.InferenceSession(make_model(AFFINE), device)]
    sessions[0].run(None, FEED)

    def child():
        if device == "cpu":
            assert sessions[0].run(None, FEED)[1].tolist() == [40, 10]
        else:
            with pytest.raises(tenon.DeviceError, match="fork"):
                sessions[0].run(None, FEED)
        sessions.clear()
        gc.collect()

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert sessions[0].run(None, FEED)[1].tolist() == [40, 10]
