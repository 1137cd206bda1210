/* Quantised ops against their definitions in f64, how their weights are held, and quantising at
 * load. ONNX's own cases cover the standard's ops on small inputs. */
#include "evaluate.h"
#include "support/files.h"

#include <math.h>
#include <stdio.h>

#define MS "com.microsoft."
#define HELD(list) list, COUNT_OF(list)

/* A spelling whose two forms start with the same stored tensors, and so with the same values. */
#define WITH(operands, tensors, nodes, spelled, outputs)                                           \
    {                                                                                              \
        operands, tensors nodes, tensors spelled, outputs                                          \
    }

/* In f64, where nothing is recognised. */
#define DEQUANTIZED(x, scale, zero, y)                                                             \
    "Cast " x " -> " y "1 to=11; Cast " zero " -> " y "2 to=11; Cast " scale " -> " y "3 to=11;"   \
    "Sub " y "1 " y "2 -> " y "4; Mul " y "4 " y "3 -> " y ";"
/* To u8, by the scale ys and the zero yz. */
#define QUANTIZED(x, y)                                                                            \
    "Cast ys -> " y "1 to=11; Cast yz -> " y "2 to=11; Div " x " " y "1 -> " y "3;"                \
    "Round " y "3 -> " y "4; Add " y "4 " y "2 -> " y "5; tensor " y "6 f64[] 0;"                  \
    "tensor " y "7 f64[] 255; Clip " y "5 " y "6 " y "7 -> " y ";"
/* Powers of two keep the sums exact, so that both forms round them alike. */
#define SCALES                                                                                     \
    "tensor xs f32[] 0.03125; tensor xz u8[] 121; tensor ws f32[3] 0.0078125 0.015625 0.03125;"    \
    "tensor wz i8[3] 0 -7 5; tensor ys f32[] 0.5; tensor yz u8[] 130;"
#define PER_FILTER                                                                                 \
    "tensor each i64[4] 3 1 1 1; Reshape ws each -> fs; Reshape wz each -> fz;" DEQUANTIZED(       \
        "w", "fs", "fz", "v")
#define X_VALUES DEQUANTIZED("x", "xs", "xz", "a")
#define FACTORS X_VALUES DEQUANTIZED("w", "ws", "wz", "b")
#define BIAS "Cast c -> c1 to=11; Mul ws xs -> c2; Cast c2 -> c3 to=11; Mul c1 c3 -> d;"

static const spelling products[] = {
    WITH("c[3]", SCALES "tensor x u8[2,2,400]; tensor w i8[400,3];",
         "MatMulInteger x w xz wz -> i; QLinearMatMul x xs xz w ws wz ys yz -> q;" MS
         "MatMulIntegerToFloat x w xs ws xz wz c -> f",
         FACTORS "MatMul a b -> p; Add p c -> f; MatMul a4 b4 -> i;" QUANTIZED("p", "q"), "iqf"),
    WITH("", SCALES "tensor x u8[9,5]; tensor w i8[9,3]; tensor c i32[3] 900 -5000 7;",
         MS "QGemm x xs xz w ws wz c -> f transA=1 alpha=0.5;" MS
            "QGemm x xs xz w ws wz c ys yz -> q transA=1 alpha=0.5",
         FACTORS BIAS "Gemm a b d -> f transA=1 alpha=0.5 beta=0.5;" QUANTIZED("f", "q"), "fq"),
    WITH("r[4,20]", SCALES "tensor w i8[20,3];", MS "DynamicQuantizeMatMul r w ws wz -> y",
         "Cast r -> n to=1; DynamicQuantizeLinear n -> x s z;" DEQUANTIZED("x", "s", "z", "a")
             DEQUANTIZED("w", "ws", "wz", "b") "MatMul a b -> y",
         "y"),
    WITH("", SCALES "tensor x u8[2,60,4,5]; tensor w i8[3,60,3,2]; tensor c i32[3] 900 -5000 7;",
         "ConvInteger x w xz wz -> i pads=[1,0,2,1]; Transpose x -> t perm=[0,2,3,1];" MS
         "QLinearConv t xs xz w ws wz ys yz c -> l pads=[1,1,1,1] strides=[2,1] channels_last=1;"
         "Transpose l -> q perm=[0,3,1,2]",
         X_VALUES PER_FILTER BIAS
         "Conv a4 v4 -> i pads=[1,0,2,1];"
         "Conv a v d -> p pads=[1,1,1,1] strides=[2,1];" QUANTIZED("p", "q"),
         "iq"),
    WITH("", SCALES "tensor x u8[1,6,4,5]; tensor w i8[3,2,3,3];",
         "ConvInteger x w xz wz -> i group=3 pads=[1,1,1,1]",
         X_VALUES PER_FILTER "Conv a4 v4 -> i group=3 pads=[1,1,1,1]", "i"),
    WITH("", SCALES "tensor x u8[1,3,4,5]; tensor w i8[3,1,3,3];",
         "ConvInteger x w xz wz -> i group=3 pads=[1,1,1,1]",
         X_VALUES PER_FILTER "Conv a4 v4 -> i group=3 pads=[1,1,1,1]", "i"),
    WITH("c[3]", SCALES "tensor x u8[2,3,2]; tensor w i8[2,3]; tensor m i32[2] 3 2;",
         MS "QAttention x w c xs ws m xz wz -> y num_heads=1",
         FACTORS MS "Attention a b c m -> y num_heads=1", "y"),
};

#define OTHER "tensor w u8[3]; tensor s f32[] 0.125;"
#define BOTH X_VALUES DEQUANTIZED("w", "s", "yz", "b")

static const spelling layers[] = {
    WITH("", SCALES OTHER "tensor x u8[5,3]; tensor k bool[3] 1 0 1;",
         MS "QLinearAdd x xs xz w s yz ys yz -> p;" MS "QLinearMul x xs xz w s yz ys yz -> m;" MS
            "QLinearWhere k x xs xz w s yz ys yz -> e",
         BOTH "Add a b -> f; Mul a b -> g; Where k a b -> h;" QUANTIZED("f", "p")
             QUANTIZED("g", "m") QUANTIZED("h", "e"),
         "pme"),
    WITH("", SCALES OTHER "tensor x u8[4];", MS "QLinearConcat ys yz x xs xz w s yz -> y axis=0",
         BOTH "Concat a b -> c axis=0;" QUANTIZED("c", "y"), "y"),
    WITH("",
         "tensor x u8[2,3,4]; tensor xs f32[] 0.02; tensor xz u8[] 121; tensor ys f32[] 0.007;"
         "tensor yz u8[] 40;",
         MS "QLinearSigmoid x xs xz ys yz -> s;" MS
            "QLinearLeakyRelu x xs xz ys yz -> l alpha=0.1;" MS
            "QLinearSoftmax x xs xz ys yz -> m axis=1 opset=13",
         X_VALUES "Sigmoid a -> f; LeakyRelu a -> g alpha=0.1; Softmax a -> h axis=1;" QUANTIZED(
             "f", "s") QUANTIZED("g", "l") QUANTIZED("h", "m"),
         "slm"),
    WITH("", SCALES "tensor x u8[2,4,4,4];",
         MS "QLinearAveragePool x xs xz ys yz -> p kernel_shape=[2,2];" MS
            "QLinearGlobalAveragePool x xs xz ys yz -> g channels_last=1;" MS
            "NhwcMaxPool x -> m kernel_shape=[4,4]",
         X_VALUES "AveragePool a -> f kernel_shape=[2,2]; tensor plane i64[2] 1 2;"
                  "ReduceMean a plane -> h; ReduceMax x plane -> m;" QUANTIZED("f", "p")
                      QUANTIZED("h", "g"),
         "pgm"),
    WITH("", SCALES "tensor x u8[300,4]; tensor w u8[4]; tensor i i32[1,2] 299 1;",
         MS "QEmbedLayerNormalization i _ x x _ w w _ xs xs _ ys ys xz xz _ yz yz -> y",
         X_VALUES DEQUANTIZED("w", "ys", "yz", "b") MS "EmbedLayerNormalization i _ a a _ b b -> y",
         "y"),
    WITH("x[40,2,3] s[1,8]",
         "tensor w i8[1,3,8]; tensor r i8[1,2,8]; tensor z i8[1] 3;"
         "tensor t f32[1] 0.004;",
         MS "DynamicQuantizeLSTM x w r _ _ _ _ _ s z t z -> y hidden_size=2",
         DEQUANTIZED("w", "s", "z", "a") DEQUANTIZED(
             "r", "t", "z", "b") "Transpose a -> u perm=[0,2,1]; Transpose b -> v perm=[0,2,1];"
                                 "LSTM x u v -> y hidden_size=2",
         "y"),
};

/* The levels of `bits` in the bytes x, and the values y of the first 40 in each line. */
#define UNPACKED(x, bits, count, y)                                                                \
    "tensor " y "n i64[] " #count "; Unpack " x " " y "n -> " y " bits=" #bits ";"
#define BY_GROUP(zeros)                                                                            \
    "Gather s g -> e axis=1; Gather " zeros " g -> o axis=1;" DEQUANTIZED("l", "e", "o", "v")
#define IN_ORDER                                                                                   \
    "tensor from i64[] 0; tensor to i64[] 40; tensor by i64[] 1; tensor block i64[] 16;"           \
    "Range from to by -> k; Div k block -> g;"
#define BITS(bits, bytes, zero_bytes)                                                              \
    WITH("x[2,40] s[5,3] f[5,3] c[5]",                                                             \
         "tensor w u8[5," #bytes "]; tensor z u8[5," #zero_bytes "]; tensor i i64[2] -1 2;",       \
         MS "MatMulNBits x w s z _ c -> y K=40 N=5 block_size=16 bits=" #bits ";" MS               \
            "GatherBlockQuantized w i s z -> t block_size=16 bits=" #bits ";"                      \
            "tensor first i64[1] 0; tensor end i64[1] 40; tensor axis i64[1] 1;"                   \
            "Slice t first end axis -> r",                                                         \
         UNPACKED("w", bits, 40, "l") UNPACKED("z", bits, 3, "u")                                  \
             IN_ORDER BY_GROUP("u") "Gemm x v c -> y transB=1; Gather v i -> r",                   \
         "yr")
#define SHUFFLED                                                                                   \
    "tensor w u8[5,2,8]; tensor g i32[20] 1 0 0 1 1 1 0 1 0 0 0 1 1 0 1 0 0 1 1 0;"                \
    "Flatten w -> b;"

static const spelling blocks[] = {
    BITS(2, 12, 1),
    BITS(4, 24, 2),
    BITS(8, 48, 3),
    WITH("x[2,20] s[5,2] f[5,2]", SHUFFLED, MS "MatMulNBits x w s f g -> y K=20 N=5 block_size=16",
         UNPACKED("b", 4, 20, "l") BY_GROUP("f") "Gemm x v -> y transB=1", "y"),
    WITH("x[3,4] r[3,2] s[2,6] t[2,4,1] c[2,4]",
         "tensor u u8[2,6,2]; tensor d u8[2,4,3]; tensor z u8[2,4,1]; tensor half u8[] 8;",
         MS "QMoE x r u s _ d t c _ _ _ _ z -> y activation_type=relu",
         UNPACKED("u", 4, 4, "l") UNPACKED("d", 4, 6, "m")
             UNPACKED("z", 4, 1, "n") "tensor last i64[1] 2; Unsqueeze s last -> e;" DEQUANTIZED(
                 "l", "e", "half", "a") DEQUANTIZED("m", "t", "n", "b") MS
         "MoE x r a _ b c -> y activation_type=relu",
         "y"),
    /* Transposed while loading; with a short last block; and with lines that share bytes. */
    WITH("x[2,40] s[3,33]", "tensor w int4[40,33]; tensor z int4[3,33];",
         "DequantizeLinear w s z -> v axis=0 block_size=16; MatMul x v -> y",
         IN_ORDER
         "Gather s g -> e; Gather z g -> o;" DEQUANTIZED("w", "e", "o", "v") "MatMul x v -> y",
         "y"),
    WITH("x[2,41] s[33]", "tensor w uint2[41,33]; tensor z uint2[33];",
         "DequantizeLinear w s z -> v; MatMul x v -> y",
         DEQUANTIZED("w", "s", "z", "v") "MatMul x v -> y", "y"),
    WITH("s[33,3]", "tensor w uint4[33,40]; tensor z uint4[33,3]; tensor i i32[3] 32 -2 0;",
         MS "GatherBlockQuantized w i s z -> y block_size=16",
         "Identity w -> l;" IN_ORDER BY_GROUP("z") "Gather v i -> y", "y"),
    /* Longer than one piece of a transfer. */
    WITH("x[2,701] s[500]", "tensor w i8[701,500]; tensor z i8[500];",
         "DequantizeLinear w s z -> v; MatMul x v -> y",
         DEQUANTIZED("w", "s", "z", "v") "MatMul x v -> y", "y"),
};

static const char *const examples[] = {
    "opset 21; opset 1 com.microsoft; input x f32[1,2] 1 10; tensor w u8[3] 247 46 48;"
    "tensor s f32[1] 6; output y f32[1,3] 13.5 -6 6;" MS
    "MatMulBnb4 x w s -> y K=2 N=3 block_size=16 quant_type=0",
    "opset 21; opset 1 com.microsoft; input x f32[1,2] 1 10; tensor w u8[1] 15; tensor s f32[1] 2;"
    "output y f32[1,1] 18;" MS "MatMulBnb4 x w s -> y K=2 N=1 block_size=16 quant_type=1",
    "opset 21; opset 1 com.microsoft; input i i32[3] 1 2 -3; tensor w u8[2,1] 0 159;"
    "tensor s f32[2,1] 1 2; output y f32[3,2] 14 2 0 0 0 0;" MS
    "GatherBlockQuantized w i s -> y block_size=16",
    /* The zero point's type decides the range, also after it has been moved. */
    "opset 21; input x f32[3] -99 2.5 99; tensor s f32[] 1; tensor z int4[1] 1; Identity z -> m;"
    "QuantizeLinear x s m -> q; DequantizeLinear q s m -> y; output y f32[3] -9 2 6",
    "opset 21; input x f32[3] 1000 -17 0.3; tensor s f32[] 1; typed z float8e4m3fn[] 0;"
    "QuantizeLinear x s z -> q; DequantizeLinear q s -> y; output y f32[3] 448 -16 0.3125",
    "opset 28; tensor w float6e2m3[4] 31 130 255; Cast w -> y to=1; output y f32[4] 7.5 1 -4 -7.5",
};

static const struct {
    const char *nodes, *reason;
} mistakes[] = {
    {"DequantizeLinear w s -> y", "does not broadcast"},
    {"DequantizeLinear w t -> y", "no 'block_size'"},
    {"DequantizeLinear w t -> y block_size=-2", "must be positive"},
    {"DequantizeLinear w t -> y block_size=1", "does not broadcast"},
    {MS "MatMulNBits t w s -> y K=2 N=3 block_size=16 bits=3", "weights of 3 bits"},
    {MS "MatMulNBits t w s -> y K=2 N=3 block_size=16", "do not fill"},
    {MS "MatMulNBits t w s -> y K=5 N=3 block_size=16", "does not end with 'K'"},
    {MS "MatMulBnb4 t w s -> y K=2 N=3 block_size=16 quant_type=2", "'quant_type'"},
    {MS "QLinearAdd t t -> y", "left out"},
};

static void ops_follow_their_definitions(void **state)
{
    assert_spellings(HELD(products));
    assert_spellings(HELD(layers));
    assert_spellings(HELD(blocks));
    assert_int_equal(count_failing_drafts(*state, HELD(examples)), 0);
}

static void mistakes_are_named(void **state)
{
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        char text[300];
        snprintf(text, sizeof text,
                 "opset 21; opset 1 com.microsoft; tensor w u8[2,4]; tensor s f32[3];"
                 "tensor t f32[2,2]; output y f32[]; %s",
                 mistakes[i].nodes);
        assert_int_not_equal(run_draft(*state, text), TN_OK);
        assert_contains(tn_last_error(), mistakes[i].reason);
    }
}

enum { DEPTH = 480, WIDTH = 600, WEIGHTS = DEPTH * WIDTH };

/* Runs a model whose output y is f32 [1, WIDTH] on ones. Gives the bytes that the set then holds.
 */
static uint64_t run_on_ones(tn_context *context, const char *nodes, int bits, float *y)
{
    char text[600];
    snprintf(text, sizeof text,
             "opset 21; opset 1 com.microsoft; input x f32[1,%d]; output y f32[1,%d]; %s", DEPTH,
             WIDTH, nodes);
    session run;
    draft_options.quantize_bits = bits;
    assert_ok(session_open(&run, context, text));
    draft_options.quantize_bits = 0;
    assert_ok(tn_onnx_session(run.model, NULL, &run.running));
    float ones[DEPTH];
    for (size_t i = 0; i < DEPTH; i++)
        ones[i] = 1;
    assert_ok(tn_session_set(run.running, "x", TN_F32, TN_SHAPE(1, DEPTH), ones));
    assert_ok(tn_session_run(run.running));
    assert_ok(tn_session_get(run.running, "y", y, WIDTH * sizeof *y));
    uint64_t bytes = tn_parameters_memory(run.set);
    session_close(&run);
    return bytes;
}

static void weights_are_held_once(void **state)
{
    static const struct {
        const char *nodes;
        uint64_t bytes;
    } models[] = {
        {"tensor w i8[480,600]; DynamicQuantizeLinear x -> q s z; MatMulInteger q w z -> i;"
         "Cast i -> y to=1",
         WEIGHTS},
        {"tensor w int4[480,600]; tensor s f32[15,600];"
         "DequantizeLinear w s -> v axis=0 block_size=32; MatMul x v -> y",
         WEIGHTS / 2 + WEIGHTS / 8},
        {"tensor w i8[600,120,2,2]; tensor s f32[] 1; tensor image i64[4] 1 120 2 2;"
         "Reshape x image -> r; QuantizeLinear r s -> q; DequantizeLinear q s -> a;"
         "DequantizeLinear w s -> v; Conv a v -> c; Flatten c -> y",
         WEIGHTS},
    };
    float y[WIDTH];
    for (size_t i = 0; i < COUNT_OF(models); i++)
        assert_in_range(run_on_ones(*state, models[i].nodes, 0, y), models[i].bytes,
                        models[i].bytes + 4096);
}

#define LOOK_UP "ArgMax x -> i axis=1 keepdims=0; Gather e i -> r; Add x r -> a;"

static void floats_are_quantized_at_load(void **state)
{
    static const char *const models[] = {
        "tensor w f32[480,600]; MatMul x w -> y",
        "tensor e f32[600,480];" LOOK_UP "Gemm a e -> y transB=1",
        "tensor e f32[600,480];" LOOK_UP "Transpose e -> w; MatMul a w -> y",
    };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        float exact[WIDTH], y[WIDTH];
        run_on_ones(*state, models[i], 0, exact);
        for (int bits = 4; bits <= 8; bits += 4) {
            assert_int_equal(run_on_ones(*state, models[i], bits, y),
                             WEIGHTS * bits / 8 + WEIGHTS / 16);
            double error = 0, size = 0;
            for (size_t k = 0; k < WIDTH; k++) {
                error = hypot(error, y[k] - exact[k]);
                size = hypot(size, exact[k]);
            }
            /* Rounding to L levels leaves 1 / L of uniform values. */
            assert_true(error > 0 && error < 1.5 * size / (1 << bits));
        }
    }
}

/* The second table has the product's shape, but other values. */
static void only_a_tied_table_shares_the_weights(void **state)
{
    float *both = calloc(2 * (size_t)WEIGHTS, sizeof *both), y[WIDTH];
    assert_non_null(both);
    for (size_t i = 0; i < WEIGHTS; i++)
        both[i] = both[WEIGHTS + i % DEPTH * WIDTH + i / DEPTH] = (float)(i % 13);
    for (int is_tied = 1; is_tied >= 0; is_tied--, both[WEIGHTS - 1]++) {
        put_bytes("both.bin", "w", both, 2 * sizeof *both * WEIGHTS);
        uint64_t bytes = run_on_ones(*state,
                                     "external e f32[600,480] location=both.bin;" LOOK_UP
                                     "external w f32[480,600] location=both.bin offset=1152000;"
                                     "MatMul a w -> y",
                                     8, y);
        assert_int_equal(bytes, WEIGHTS + WEIGHTS / 16 + (is_tied ? 0 : sizeof *both * WEIGHTS));
    }
    free(both);
}

static void blocks_are_quantized_to_the_nearest_level(void **state)
{
    (void)state;
    const double values[] = {16, -14, 2.2, 0, 0, 0, 0, 0, 1, INFINITY, 0, 0};
    uint8_t weights[COUNT_OF(values)];
    float scales[3];
    assert_ok(tn_quantize(values, TN_F64, 3, 4, 8, weights, scales, TN_F32));
    assert_memory_equal(weights, ((uint8_t[]){0, 240, 110, 128, 128, 128, 128, 128}), 8);
    assert_true(scales[0] == -0.125 && scales[1] == 0 && isnan(scales[2]));
    assert_ok(tn_quantize(values, TN_F64, 1, 2, 4, weights, scales, TN_F32));
    assert_true(weights[0] == 0xf0 && scales[0] == -2);
    assert_int_equal(tn_quantize(values, TN_F64, 1, 3, 4, weights, scales, TN_F32),
                     TN_BAD_ARGUMENT);
}

static int open_devices(void **state)
{
    *state = open_or_skip(evaluated_on, TN_OPEN_STRICT);
    return enter_scratch_folder(state);
}

static int close_devices(void **state)
{
    tn_close(*state);
    return 0;
}

int main(int argc, char **argv)
{
    evaluated_on = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ops_follow_their_definitions),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(weights_are_held_once),
        cmocka_unit_test(floats_are_quantized_at_load),
        cmocka_unit_test(only_a_tied_table_shares_the_weights),
        cmocka_unit_test(blocks_are_quantized_to_the_nearest_level),
    };
    return cmocka_run_group_tests(tests, open_devices, close_devices);
}
