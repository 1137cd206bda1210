/* What ONNX's installed backend tests leave out: opsets 18 to 23, ops that changed their meaning,
 * ways to store a tensor, and shape arithmetic. */
#include "draft.h"

static const char *devices;

#define X23 "input x f32[2,3] 1 -2 3 -4 5 -6;"
#define X4 "input x f32[1,1,4] 1 2 3 4;"
#define IMAGE "input x f32[1,1,2,4] 1 2 3 4 5 6 7 8;"
#define CHANNELS "input x f32[1,4,1] 1 3 10 20;"

static const char *const opset_18[] = {
    "opset 18;" X23 "tensor a i64[1] -1; ReduceMean x a -> m keepdims=0; ReduceL1 x a -> l;"
    "ReduceMax x -> all; ReduceProd x -> same noop_with_empty_axes=1;"
    "output m f32[2] 0.6666667 -1.6666667; output l f32[2,1] 6 15; output all f32[1,1] 5;"
    "output same f32[2,3] 1 -2 3 -4 5 -6",

    "opset 18; input x f32[2,0]; tensor a i64[1] 1; ReduceMax x a -> high; ReduceMin x a -> low;"
    "ReduceLogSumExp x a -> e; output high f32[2,1] -inf -inf; output low f32[2,1] inf inf;"
    "output e f32[2,1] -inf -inf",
    "opset 18; input x i8[0]; ReduceMax x -> high; ReduceMin x -> low; output high i8[1] -128;"
    "output low i8[1] 127",

    "opset 18; input x f32[7] 1 2 3 4 5 6 7; Split x -> a b c num_outputs=3;"
    "output a f32[3] 1 2 3; output b f32[3] 4 5 6; output c f32[1] 7",

    "opset 18;" X23 "tensor p i64[2] 1 -1; tensor a i64[1] -1; input v f32[] 9; Pad x p v a -> y;"
    "output y f32[2,3] 9 1 -2 9 -4 5",

    "opset 18; input a i32[2] 12 -1; input b i32[2] 10 5; BitwiseAnd a b -> and;"
    "BitwiseOr a b -> or; BitwiseXor a b -> xor; BitwiseNot a -> not; output and i32[2] 8 5;"
    "output or i32[2] 14 -1; output xor i32[2] 6 -6; output not i32[2] -13 0",

    "opset 18; input x f32[3] -1 0 100; Mish x -> y; output y f32[3] -0.3034015 0 100",

    "opset 18;" CHANNELS "tensor s f32[2] 2 3; tensor b f32[2] 0 1;"
    "GroupNormalization x s b -> y num_groups=2 epsilon=0.0; output y f32[1,4,1] -2 2 -2 4",

    "opset 18; input x f32[1,1,5] 3 -4 6 8 5; LpPool x -> y kernel_shape=[2] strides=[2] "
    "ceil_mode=1; GlobalLpPool x -> g p=1; output y f32[1,1,3] 5 10 5; output g f32[1,1,1] 26",

    "opset 18;" IMAGE "tensor n i64[2] 1 4; Resize x _ _ n -> y axes=[2,3] "
    "keep_aspect_ratio_policy=not_larger; output y f32[1,1,1,2] 1 3",

    "opset 18;" X4 "tensor s f32[3] 1 1 0.6; Resize x _ s -> y mode=linear "
    "coordinate_transformation_mode=align_corners; output y f32[1,1,2] 1 4",

    "opset 18;" IMAGE "tensor s f32[1] 0.5; Resize x _ s -> y axes=[3] mode=linear antialias=1;"
    "output y f32[1,1,2,2] 1.625 3.375 5.625 7.375",
};

static const char *const opsets_19_to_23[] = {
    "opset 19;" X4 "tensor p i64[6] 0 0 2 0 0 1; Pad x p -> y mode=wrap;"
    "output y f32[1,1,7] 3 4 1 2 3 4 1",

    "opset 19;" X4 "tensor p i64[6] 0 0 -1 0 0 2; Pad x p -> y mode=wrap;"
    "output y f32[1,1,5] 2 3 4 2 3",

    "opset 19;" X4 "AveragePool x -> y kernel_shape=[2] dilations=[2]; output y f32[1,1,2] 2 3",

    "opset 19; input x f32[1,1,1,4] 1 2 3 4; tensor s f32[4] 1 1 1 0.6; Resize x _ s -> y "
    "mode=linear coordinate_transformation_mode=half_pixel_symmetric;"
    "output y f32[1,1,1,2] 1.6666667 3.3333333",

    "opset 20; input x f32[2] -1 2; Gelu x -> y; Gelu x -> t approximate=tanh;"
    "output y f32[2] -0.1586553 1.9544997; output t f32[2] -0.1588080 1.9545977",

    "opset 20; input x bool[2,2] 1 0 1 1; tensor a i64[1] 1; ReduceMin x a -> all keepdims=0;"
    "ReduceMax x a -> any keepdims=0; output all bool[2] 0 1; output any bool[2] 1 1",

    "opset 20; input x f16[3] inf -inf 1; IsInf x -> y detect_negative=0; output y bool[3] 1 0 0",

    "opset 21;" CHANNELS "tensor s f32[4] 1 2 3 4; tensor b f32[4] 0 0 1 1;"
    "GroupNormalization x s b -> y num_groups=2 epsilon=0.0; output y f32[1,4,1] -1 2 -2 5",

    /* A window that would start in the padding at the end is left out. */
    "opset 22; input x f32[1,1,2] 1 2; MaxPool x -> y kernel_shape=[1] strides=[2] ceil_mode=1;"
    "output y f32[1,1,1] 1",

    "opset 22; input x bf16[1,1,3] 1 2 3; tensor w bf16[1,1,2] 1 2; Conv x w -> y;"
    "output y bf16[1,1,2] 5 8",

    /* Two heads of queries share one of keys, and the first query sees only the past and itself. */
    "opset 23; input q f32[1,2,2] 0 1 0 -1; input k f32[1,2,1] 0 1.0986123;"
    "input v f32[1,2,1] 2 10; input pk f32[1,1,1,1] 0; input pv f32[1,1,1,1] 4;"
    "Attention q k v _ pk pv -> y _ values q_num_heads=2 kv_num_heads=1 is_causal=1;"
    "output y f32[1,2,2] 3 3 5.3333333 4; output values f32[1,1,3,1] 4 2 10",

    "opset 23; input x f32[1,1,2,1] 1 2; input m bool[2,2] 0 1 0 0; Attention x x x m -> y;"
    "output y f32[1,1,2,1] 2 0",

    /* With more new keys than queries, the causal mask starts behind the past and not at the end.
     */
    "opset 23; input q f32[1,1,1,1] 0; input v f32[1,1,2,1] 2 10; input p f32[1,1,1,1] 4;"
    "Attention q v v _ p p -> y is_causal=1; output y f32[1,1,1,1] 3",

    /* A cap this low, or a scale of 0, leaves all scores equal. */
    "opset 23; input x f32[1,1,2,1] 1 3; Attention x x x -> y softcap=0.01 is_causal=1;"
    "Attention x x x -> z scale=0.0; output y f32[1,1,2,1] 1 2; output z f32[1,1,2,1] 2 2",

    "opset 23; input x f32[1,1,1,5] 1 2 3 4 5; tensor c f32[2,2] 1 1 0 -1;"
    "tensor s f32[2,2] 0 0 1 0; input p i64[1,1] 1;"
    "RotaryEmbedding x c s p -> y rotary_embedding_dim=4;"
    "RotaryEmbedding x c s p -> z rotary_embedding_dim=4 interleaved=1;"
    "output y f32[1,1,1,5] -3 -2 1 -4 5; output z f32[1,1,1,5] -2 1 -3 -4 5",

    "opset 23; input x f32[2,2] 3 4 0 2; tensor s f32[2] 1 2; RMSNormalization x s -> y "
    "epsilon=0.0; output y f32[2,2] 0.8485281 2.2627417 0 2.8284271",
};

static const char *const older_meanings[] = {
    "opset 11; input x f32[1,2,2] 0 0 0 0; Softmax x -> y axis=1;"
    "output y f32[1,2,2] 0.25 0.25 0.25 0.25",

    "opset 13; input x f32[1,2,2] 0 0 0 0; Softmax x -> y axis=1;"
    "output y f32[1,2,2] 0.5 0.5 0.5 0.5",

    "opset 6;" X23 "tensor b f32[2] 10 20; Add x b -> y broadcast=1 axis=0;"
    "output y f32[2,3] 11 8 13 16 25 14",

    "opset 9; input i i64[2] -1 1; tensor d i64[] 2; tensor v f32[2] 0 1; OneHot i d v -> y;"
    "output y f32[2,2] 0 0 0 1",

    "opset 10;" X4 "tensor s f32[3] 1 1 2; Resize x s -> y mode=linear;"
    "output y f32[1,1,8] 1 1.5 2 2.5 3 3.5 4 4",

    "opset 7; input x f32[1,1,2] 1 2; tensor s f32[1,2] 1 2; tensor b f32[1,2] 0 1;"
    "tensor m f32[1,2] 3 0; tensor v f32[1,2] 4 1;"
    "BatchNormalization x s b m v -> y spatial=0 epsilon=0.0; output y f32[1,1,2] -1 5",
};

static const char *const rare_forms[] = {
    "opset 13; typed a f32[2] 1 2; typed b f16[2] 0.5 -3; typed c i8[2] -1 7; typed d f64[] 4;"
    "typed e i64[1] -5; typed f bool[2] 0 1; output a f32[2] 1 2; output b f16[2] 0.5 -3;"
    "output c i8[2] -1 7; output d f64[] 4; output e i64[1] -5; output f bool[2] 0 1",

    /* Nodes out of order, an initializer that is listed as an input, an input that is an output. */
    "opset 13; input x f32[2] 1 2; input w f32[2]; tensor w f32[2] 3 4; Neg t -> y; Mul x w -> t;"
    "output y f32[2] -3 -8; output x f32[2] 1 2",

    "opset 13;" X23 "Constant -> i value_ints=[-1,0]; Constant -> k value_float=2.0;"
    "Gather x i -> g axis=1; Mul g k -> y; output y f32[2,2] 6 2 -12 -8",

    "opset 13;" X23 "tensor s i64[1] 9.3e18; tensor e i64[1] -9.3e18; tensor a i64[1] 1;"
    "tensor t i64[1] -2; Slice x s e a t -> y; output y f32[2,2] 3 1 -6 -4",

    "opset 13;" X23 "input b f32[3,1] 1 2 3; input c f32[2] 1 10;"
    "Einsum x b c -> y equation=ij,jk,i->ki; output y f32[1,2] 6 -120",

    "opset 16;" X23 "input i i64[3,2] 0 -1 1 0 1 0; input u f32[3] 7 8 8; ScatterND x i u -> y;"
    "output y f32[2,3] 1 -2 7 8 5 -6",
    /* The last of repeated indices wins, and no sum is made that could overflow. */
    "opset 16; input x i32[3] 1 2 3; input i i64[4] 1 1 2 1; input u i32[4] 5 2000000000 6 "
    "2000000001;"
    "ScatterElements x i u -> y; output y i32[3] 1 2000000001 6",
    "opset 18; input x f32[3] 1 2 3; input i i64[3] 0 2 0; input u f32[3] 5 -2 0.5;"
    "ScatterElements x i u -> a reduction=min; ScatterElements x i u -> b reduction=max;"
    "ScatterElements x i u -> c reduction=mul; output a f32[3] 0.5 2 -2; output b f32[3] 5 2 3;"
    "output c f32[3] 2.5 2 -6",
    /* A cubic overshoots on both sides of an edge. */
    "opset 13; input x u8[4] 0 0 255 255; input i i8[4] -128 -128 127 127; tensor s f32[1] 2;"
    "Resize x _ s -> y mode=cubic; Resize i _ s -> j mode=cubic;"
    "output y u8[8] 0 0 0 58 197 255 255 255; output j i8[8] -128 -128 -128 -70 69 127 127 127",
};

/* What PyTorch writes for squeeze(0) of a symbolic size. Both branches define a `t`. */
#define SQUEEZE_IF_ONE                                                                             \
    "opset 13; tensor zero i64[1] 0; tensor one i64[1] 1; Shape x -> s;"                           \
    "Gather s zero -> n; Equal n one -> c; then; Squeeze x zero -> t; yield t;"                    \
    "else; Neg x -> t; yield t; If c -> y then_branch=then else_branch=else;"

static const char *const shape_arithmetic[] = {
    SQUEEZE_IF_ONE "input x f32[1,2] 1 2; output y f32[2] 1 2",

    SQUEEZE_IF_ONE "input x f32[2,1] 1 2; output y f32[2,1] -1 -2",

    "opset 13;" X23 "tensor zero i64[] 0; tensor axes i64[1] 0; tensor rest i64[1] -1;"
    "tensor one i64[] 1; Shape x -> s; Gather s zero -> rows; Add rows one -> more;"
    "Unsqueeze more axes -> first; Concat first rest -> to axis=0; Reshape x to -> y;"
    "output y f32[3,2] 1 -2 3 -4 5 -6",

    /* Float arithmetic and reductions are evaluated by a plan. */
    "opset 13;" X23 "tensor k f32[2] 0.6 2.1; Shape x -> s; Cast s -> f to=1; Mul f k -> m;"
    "Floor m -> whole; Cast whole -> to to=7; Reshape x to -> y; ReduceProd s -> n;"
    "Reshape x n -> flat; output y f32[1,6] 1 -2 3 -4 5 -6; output flat f32[6] 1 -2 3 -4 5 -6",

    "opset 13; input x f32[2,1] 1 2; input to i64[2] -1 2; tensor minus i64[] -1;"
    "tensor one i64[] 1; Equal to minus -> open; Where open one to -> s; Expand x s -> y;"
    "output y f32[2,2] 1 1 2 2",
};

/* Every result fits 16 bits, and something on the way to it does not. */
static const char *const sixteen_bit_sums[] = {
    "opset 18; input a f16[1] 40000; input b f16[1] 50000; input c f16[1] -60000; Mean a b -> y;"
    "Sum a b c -> s; output y f16[1] 44992; output s f16[1] 29984",
    "opset 18; input x f16[2] 30000 40000; LpNormalization x -> y; LpNormalization x -> z p=1;"
    "output y f16[2] 0.6 0.8; output z f16[2] 0.4285714 0.5714286",
    "opset 18; input x f16[1,1,2] 300 400; LpPool x -> y kernel_shape=[2]; GlobalLpPool x -> g;"
    "output y f16[1,1,1] 500; output g f16[1,1,1] 500",
    "opset 13; input x f16[1,1,1] 1024; LRN x -> y size=1 alpha=1.0 beta=0.5 bias=0.0;"
    "output y f16[1,1,1] 1",
    "opset 18; input p f16[1,2] -2.5 -1; tensor s i64[2] 70000 2; tensor n i64[1] 70000;"
    "input l i64[1] 0; Expand p s -> x; Expand l n -> t; NegativeLogLikelihoodLoss x t -> y;"
    "SoftmaxCrossEntropyLoss x t -> z; output y f16[] 2.5; output z f16[] 1.7014133",
    "opset 18; input a f16[1,2] 49152 49152; input b f16[1] 0.25; Einsum a b -> y equation=ij,i->i;"
    "output y f16[1] 24576",
    "opset 23; input x f16[1,1,2,1] 300 -300; Attention x x x -> y; output y f16[1,1,2,1] 300 -300",
};

#define BEYOND_DOUBLES "1152921504606846977"

static const char *const long_integers[] = {
    /* The form of every exported causal mask. */
    "opset 18;" X23 "tensor a i64[] 0; tensor b i64[] 3; tensor c i64[] 1; tensor f f32[] 9;"
    "Range a b c -> r; LessOrEqual r c -> keep; Where keep x f -> y; output y f32[2,3] 1 -2 9 -4 5 "
    "9",
    "opset 18; input x i64[1] 1; tensor p i64[2] 0 1; tensor v i64[] " BEYOND_DOUBLES ";"
    "Pad x p v -> y; output y i64[2] 1 " BEYOND_DOUBLES,
    "opset 18; tensor a i64[] " BEYOND_DOUBLES "; tensor b i64[] 1152921504606846974;"
    "tensor c i64[] -2; Range a b c -> y; output y i64[2] " BEYOND_DOUBLES " 1152921504606846975",
    "opset 18; input x i64[4] " BEYOND_DOUBLES " -5 2 1; Shrink x -> y lambd=1.5 bias=2.5;"
    "output y i64[4] 1152921504606846974 -2 0 0",
    "opset 18; input x i64[2] 1073741825 9;"
    "input e f32[2] 2 0.5; Pow x e -> y;"
    "output y i64[2] 1152921506754330625 3",
};

static const char *const as_exporters_save[] = {
    "opset 18; tensor a f32[] 0.1; tensor b f32[] 1.1; Range a b a -> y;"
    "output y f32[10] 0.1 0.2 0.3 0.4 0.5 0.6 0.7 0.8 0.9 1",
    /* Inputs with defaults, given and not: a number, a weight and a shape. */
    "opset 18;" X23
    "input k f32[] 3; tensor k f32[] 1; input w f32[3] 0 0 1; tensor w f32[3] 1 1 1;"
    "input b f32[]; tensor b f32[] 10; input s i64[1] 6; tensor s i64[1] 5; Mul x k -> m;"
    "Sum m w b -> t; Reshape t s -> y; output y f32[6] 13 4 20 -2 25 -7",
    "opset 13; opset 11; input x f32[1,2,2] 0 0 0 0; Softmax x -> y; output y f32[1,2,2] 0.5 0.5 "
    "0.5 0.5",
    "opset 18; input x f32[1] -1; Abs x -> y; output y f32[1] 1; output y f32[1] 1",
    /* What nothing reads may be unsupported. */
    "opset 18;" X4 "MaxPool x -> y places more kernel_shape=[4]; output y f32[1,1,1] 4",
    "opset 18; input x f32[1] 2; input n c64[1]; tensor spare c64[1] 1; Unheard x spare -> a;"
    "Neg a -> b; Neg x -> y; output y f32[1] -2",
    "opset 18; input x f32[1] 2; tensor c bool[] 1; then; Unheard x -> u; Neg x -> t; yield t;"
    "else; Abs x -> t; yield t; If c -> y then_branch=then else_branch=else; output y f32[1] -2",
    /* Unread or not, these outputs ask for the batch's statistics. */
    "opset 13; input x f32[2,1] 1 3; tensor s f32[1] 1; tensor b f32[1] 0; tensor m f32[1] 10;"
    "BatchNormalization x s b m s -> y o1 o2 o3 o4 epsilon=0.0; output y f32[2,1] -1 1",
};

static void run_all(const char *const *drafts, size_t count)
{
    tn_context *context = open_or_skip(devices, 0);
    size_t failures = count_failing_drafts(context, drafts, count);
    tn_close(context);
    assert_int_equal(failures, 0);
}

#define TEST_OF(drafts)                                                                            \
    static void test_##drafts(void **state)                                                        \
    {                                                                                              \
        (void)state;                                                                               \
        run_all(drafts, COUNT_OF(drafts));                                                         \
    }

TEST_OF(opset_18)
TEST_OF(opsets_19_to_23)
TEST_OF(older_meanings)
TEST_OF(rare_forms)
TEST_OF(shape_arithmetic)
TEST_OF(sixteen_bit_sums)
TEST_OF(long_integers)
TEST_OF(as_exporters_save)

int main(int argc, char **argv)
{
    devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_opset_18),         cmocka_unit_test(test_opsets_19_to_23),
        cmocka_unit_test(test_older_meanings),   cmocka_unit_test(test_rare_forms),
        cmocka_unit_test(test_shape_arithmetic), cmocka_unit_test(test_sixteen_bit_sums),
        cmocka_unit_test(test_long_integers),    cmocka_unit_test(test_as_exporters_save),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
