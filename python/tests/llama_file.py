"""Makes an ONNX decoder of Llama's weights, in the form that onnxruntime-genai exports."""

import numpy as np
import onnx.parser
from onnx import numpy_helper

TINY = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
TINY |= {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 200, "rope_theta": 10000}


def random_weights():
    width, inner, generator = (
        TINY["hidden_size"],
        TINY["intermediate_size"],
        np.random.default_rng(0),
    )
    shapes = {"self_attn.q_proj": (width, width), "self_attn.o_proj": (width, width)}
    shapes |= {f"self_attn.{name}_proj": (width // 2, width) for name in "kv"}
    shapes |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width)}
    shapes |= {"mlp.down_proj": (width, inner)}
    shapes |= {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    layers = range(TINY["num_hidden_layers"])
    shapes = {f"layers.{n}.{name}": shape for n in layers for name, shape in shapes.items()}
    shapes |= {"embed_tokens": (TINY["vocab_size"], width), "norm": (width,)}
    return {
        f"model.{name}.weight": generator.normal(0, 1 if len(shape) == 1 else 0.1, shape)
        for name, shape in shapes.items()
    }


def llama_model(config, weights, positions=2048):
    """`config` and `weights` have the names of Hugging Face's files. The head is the embedding."""
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    size = config["hidden_size"] // heads
    angles = np.outer(np.arange(positions), config["rope_theta"] ** -(np.arange(0, size, 2) / size))
    table = weights["model.embed_tokens.weight"]
    tensors = {"cos": np.cos(angles), "sin": np.sin(angles), "table": table, "head": table.T}
    norm = "SimplifiedLayerNormalization<epsilon = 1e-5>"
    inputs = ["int64[batch, new] input_ids", "int64[batch, total] attention_mask"]
    outputs = [f"float[batch, new, {config['vocab_size']}] logits"]
    nodes = """one = Constant<value = int64[1] {1}>()  second = Constant<value_int = 1>()
        seen = ReduceSum(attention_mask, one)  before = Sub(seen, one)  last = Cast<to = 6>(before)
        sizes = Shape(attention_mask)  columns = Gather(sizes, second)
        total = Cast<to = 6>(columns)
        x0 = Gather(table, input_ids)"""
    for n in range(config["num_hidden_layers"]):
        for name, value in weights.items():
            if name.startswith(f"model.layers.{n}."):
                tensors[f"{name.split('.')[-2]}{n}"] = value.T
        past = [f'"past_key_values.{n}.{kind}"' for kind in ("key", "value")]
        present = [f'"present.{n}.{kind}"' for kind in ("key", "value")]
        inputs += [f"float[batch, {groups}, past, {size}] {name}" for name in past]
        outputs += [f"float[batch, {groups}, total, {size}] {name}" for name in present]
        nodes += f"""
            a{n} = {norm}(x{n}, input_layernorm{n})  q{n} = MatMul(a{n}, q_proj{n})
            k{n} = MatMul(a{n}, k_proj{n})  v{n} = MatMul(a{n}, v_proj{n})
            b{n}, {", ".join(present)} = com.microsoft.GroupQueryAttention
                <num_heads = {heads}, kv_num_heads = {groups}, do_rotary = 1>
                (q{n}, k{n}, v{n}, {", ".join(past)}, last, total, cos, sin)
            c{n} = MatMul(b{n}, o_proj{n})  d{n} = Add(x{n}, c{n})
            e{n} = {norm}(d{n}, post_attention_layernorm{n})
            g{n} = MatMul(e{n}, gate_proj{n})  s{n} = Sigmoid(g{n})  t{n} = Mul(g{n}, s{n})
            u{n} = MatMul(e{n}, up_proj{n})  w{n} = Mul(t{n}, u{n})
            y{n} = MatMul(w{n}, down_proj{n})  x{n + 1} = Add(d{n}, y{n})"""
    tensors["norm"] = weights["model.norm.weight"]
    nodes += f" z = {norm}(x{n + 1}, norm)  logits = MatMul(z, head)"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        llama ({", ".join(inputs)}) => ({", ".join(outputs)}) {{{nodes}}}""")
    for name, value in tensors.items():
        model.graph.initializer.append(numpy_helper.from_array(value.astype(np.float32), name))
    return model
