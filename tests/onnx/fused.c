/* ONNX Runtime's fused ops against what they fuse, and its attention over a cache against loops. */
#include "evaluate.h"

#include <math.h>

#define MS "com.microsoft."

static const spelling activations[] = {
    {"x[2,3,4] b[4] k[2,3,4]",
     MS "Gelu x -> g;" MS "BiasGelu x b -> y;" MS "FastGelu x b -> f;" MS "QuickGelu x -> q;" MS
        "BiasSplitGelu x b -> s;" MS "BiasAdd x b k -> a",
     "Gelu x -> g; Add x b -> t; Gelu t -> y; Gelu t -> f approximate=tanh; Add t k -> a;"
     "tensor alpha f64[] 1.702; Mul x alpha -> m; Sigmoid m -> n; Mul x n -> q;"
     " Split t -> l r axis=2 num_outputs=2; Gelu r -> u; Mul l u -> s",
     "gyfqsa"},
    {"x[2,3,4] b[2,1,4] c[3,4]",
     MS "BiasSoftmax x b -> y axis=2 is_inner_broadcast=1;" MS "BiasSoftmax x c -> z axis=2",
     "Add x b -> s; Softmax s -> y; Add x c -> t; Softmax t -> z", "yz"},
};

#define TO_FIRST "Transpose x -> n perm=[0,3,1,2];"

static const spelling products[] = {
    {"x[2,4,3,3] w[6,2,2,2] b[6] z[2,6,2,2]",
     MS "FusedConv x w b z -> y group=2 activation=HardSigmoid activation_params=[2.0,0.25];" MS
        "FusedConv x w -> r group=2 activation=Clip activation_params=[-0.125,0.25]",
     "Conv x w b -> c group=2; Add c z -> s; HardSigmoid s -> y alpha=2.0 beta=0.25;"
     "Conv x w -> d group=2; tensor lo f64[] -0.125; tensor hi f64[] 0.25; Clip d lo hi -> r",
     "yr"},
    {"x[2,4,5,3] w[2,3,2,3] b[2]", MS "NhwcConv x w b -> y strides=[1,2] pads=[1,0,0,1]",
     TO_FIRST "Transpose w -> v perm=[0,3,1,2]; Conv n v b -> c strides=[1,2] pads=[1,0,0,1];"
              "Transpose c -> y perm=[0,2,3,1]",
     "y"},
    {"a[2,3] b[4,3] c[4]",
     MS "FusedGemm a b c -> y transB=1 activation=Selu activation_alpha=0.5 activation_gamma=3.0",
     "Gemm a b c -> g transB=1; Selu g -> y alpha=0.5 gamma=3.0", "y"},
    {"a[3,2,2,4] b[2,2,5,3]", MS "FusedMatMul a b -> y transA=1 transB=1 transBatchA=1 alpha=0.5",
     "Einsum a b -> p equation=kabm,abnk->abmn; tensor h f64[] 0.5; Mul p h -> y", "y"},
};

static const spelling norms[] = {
    {"x[2,3,4] k[3,4] g[4] e[4] b[4]",
     MS "SkipLayerNormalization x k g e b -> y m i s epsilon=0.25;" MS
        "SkipSimplifiedLayerNormalization x k g b -> r epsilon=0.25;"
        "SimplifiedLayerNormalization x k -> p axis=1",
     "Sum x k b -> s; LayerNormalization s g e -> y m i epsilon=0.25;"
     "RMSNormalization s g -> r epsilon=0.25; RMSNormalization x k -> p axis=1",
     "ymisrp"},
    {"w[5,4] p[3,4] t[2,4] g[4] b[4]",
     "tensor ids i32[2,2] 4 0 1 3; tensor kinds i32[2,2] 1 0 1 1;" MS
     "EmbedLayerNormalization ids kinds w p t g b kinds -> y m s",
     "tensor ids i32[2,2] 4 0 1 3; tensor kinds i32[2,2] 1 0 1 1; tensor at i32[2] 0 1;"
     "Gather w ids -> u; Gather p at -> v; Gather t kinds -> k; Sum u v k -> s;"
     "LayerNormalization s g b -> y epsilon=1.0e-12; tensor m i32[2] 1 2",
     "yms"},
    {"x[2,3,2,4] g[4] b[4] k[2,1,1,4] c[4]",
     MS "GroupNorm x g b -> y groups=2 activation=1;" MS
        "SkipGroupNorm x g b k c -> z s groups=4 activation=0",
     TO_FIRST "GroupNormalization n g b -> u num_groups=2; Sigmoid u -> o; Mul u o -> v;"
              "Transpose v -> y perm=[0,2,3,1]; Sum x k c -> s; Transpose s -> t perm=[0,3,1,2];"
              "InstanceNormalization t g b -> w; Transpose w -> z perm=[0,2,3,1]",
     "yzs"},
};

static const spelling gates[] = {
    {"x[2,6] g[2,6] s[3] r[2,1] t[6] d[6]",
     MS "GatedRMSNorm x s g -> y;" MS "GatedAdd x g r -> z;" MS
        "LinearAttentionGate x t d g -> a b",
     "tensor runs i64[2] 4 3; Reshape x runs -> u; RMSNormalization u s -> n; Shape x -> whole;"
     "Reshape n whole -> m; Swish g -> w; Mul m w -> y; Mul g r -> p; Add x p -> z; Add x t -> e;"
     "Softplus e -> f; Mul d f -> a; Sigmoid g -> b",
     "yzab"},
    {"x[5,3] r[5,4] u[4,4,3] d[4,3,2] b[4,3]",
     MS
     "MoE x r u _ d b -> y k=2 activation_type=swiglu swiglu_fusion=2 normalize_routing_weights=1",
     "tensor k i64[1] 2; TopK r k -> best at; Softmax best -> share; Gather u at -> us;"
     "Gather d at -> ds; Gather b at -> bs; Einsum x us -> both equation=ti,tkji->tkj;"
     "Split both -> gate up axis=2 num_outputs=2; Swish gate -> open; Mul open up -> h;"
     "Einsum h ds -> o equation=tkj,tkij->tki; Add o bs -> each;"
     "Einsum share each -> y equation=tk,tki->ti",
     "y"},
};

/* From q, k and v, [2, tokens, 2 * size], and a bias to y, with two heads and a scale of 1. */
#define ATTEND                                                                                     \
    "tensor heads i64[4] 0 0 2 -1; tensor flat i64[3] 0 0 -1; Reshape q heads -> qh;"              \
    "Reshape k heads -> kh; Reshape v heads -> vh; Einsum qh kh -> raw equation=bihd,bjhd->bhij;"  \
    "Add raw bias -> s; Softmax s -> weights; Einsum weights vh -> yh equation=bhij,bjhd->bihd;"   \
    "Reshape yh flat -> y;"

static const spelling attentions[] = {
    {"x[2,3,5] w[5,14] b[14] a[1,2,3,3]",
     "tensor ends i32[4] 3 2 1 0;" MS
     "Attention x w b ends _ a -> y num_heads=2 scale=1.0 qkv_hidden_sizes=[4,4,6]",
     "MatMul x w -> m; Add m b -> all; tensor sizes i64[3] 4 4 6; Split all sizes -> q k v axis=2;"
     "tensor hidden f64[2,1,1,3] -inf 0 0 0 0 -inf; Add a hidden -> bias;" ATTEND,
     "y"},
    {"x[2,2,5] w[5,12] old[2,2,2,1,2]",
     MS "Attention x w _ _ old -> y p num_heads=2 scale=1.0 unidirectional=1",
     "MatMul x w -> all; tensor parts i64[5] 2 2 3 2 2; Reshape all parts -> split;"
     "tensor kv i64[2] 1 2; Gather split kv -> pair axis=2; Transpose pair -> new perm=[2,0,3,1,4];"
     "Concat old new -> p axis=3; Transpose p -> rows perm=[1,3,0,2,4]; Reshape rows flat -> both;"
     "Split both -> k v axis=2 num_outputs=2; Split all -> q k2 v2 axis=2 num_outputs=3;"
     "tensor bias f64[2,3] 0 0 -inf 0 0 0;" ATTEND,
     "yp"},
    {"a[2,2,4] c[2,3,4] d[2,3,6] b[14]",
     "tensor mask i32[2,3] 1 0 1 1 1 0;" MS
     "MultiHeadAttention a c d b mask -> y p _ s num_heads=2 scale=1.0 mask_filter_value=-1.5",
     "tensor sizes i64[3] 4 4 6; Split b sizes -> bq bk bv; Add a bq -> q; Add c bk -> k;"
     "Add d bv -> v; tensor bias f64[2,1,1,3] 0 -1.5 0 0 0 -1.5; Transpose kh -> p "
     "perm=[0,2,1,3];" ATTEND,
     "yps"},
    {"x[2,3,2,3,2]", MS "MultiHeadAttention x -> y num_heads=2 scale=1.0",
     "Split x -> a b c axis=3 num_outputs=3; Reshape a flat -> q; Reshape b flat -> k;"
     "Reshape c flat -> v; tensor bias f64[] 0;" ATTEND,
     "y"},
    {"x[1,2,8] c[5,2] s[5,2]",
     "tensor at i64[1] 2;" MS "RotaryEmbedding x at c s -> y interleaved=1",
     "tensor at i64[1,2] 2 3; RotaryEmbedding x c s at -> y interleaved=1 num_heads=2", "y"},
    {"x[1,1,8] c[3,4] s[3,4]",
     "tensor at i64[3,1,1] 0 1 2;" MS "MRotaryEmbedding x at c s -> y mrope_section=[2,1,1];" MS
     "MRotaryEmbedding x at c s -> z mrope_section=[2,1,1] mrope_layout=1",
     "tensor rows i64[1,4] 0 0 1 2; tensor mixed i64[1,4] 0 1 2 0; tensor at i64[1,1] 0;"
     "GatherElements c rows -> c1; GatherElements s rows -> s1; GatherElements c mixed -> c2;"
     "GatherElements s mixed -> s2; RotaryEmbedding x c1 s1 at -> y num_heads=1;"
     "RotaryEmbedding x c2 s2 at -> z num_heads=1",
     "yz"},
};

static void fused_ops_equal_their_parts(void **state)
{
    (void)state;
    assert_spellings(activations, COUNT_OF(activations));
    assert_spellings(products, COUNT_OF(products));
    assert_spellings(norms, COUNT_OF(norms));
    assert_spellings(gates, COUNT_OF(gates));
    assert_spellings(attentions, COUNT_OF(attentions));
}

enum { BATCH = 2, HEADS = 4, GROUPS = 2, SIZE = 2, POSITIONS = 8 };

typedef struct grouped_case {
    int tokens, held, lengths[BATCH]; /* the first is the longest */
    int window;
    double cap;
    bool has_sink;
} grouped_case;

/* Copies a head of a token, and turns it unless `turn` is NULL. */
static void place_head(double *to, const double *from, const double *const *turn, int position)
{
    double cosine = turn ? turn[0][position] : 1, sine = turn ? turn[1][position] : 0;
    to[0] = from[0] * cosine - from[1] * sine;
    to[1] = from[0] * sine + from[1] * cosine;
}

static int first_position(const grouped_case *c, int64_t sample)
{
    return c->lengths[sample] > c->tokens ? c->lengths[sample] - c->tokens : 0;
}

static double *next_cache(evaluation *run, const grouped_case *c, int capacity,
                          const char *old_name, const double *rows, const double *const *turn)
{
    double *cache = new_array(run, (int64_t)capacity * BATCH * GROUPS * SIZE);
    const double *old = c->held ? elements(run, old_name) : NULL;
    for (int64_t head = 0; head < (int64_t)BATCH * GROUPS; head++) {
        int64_t sample = head / GROUPS;
        int first = first_position(c, sample), kept = c->held == capacity ? capacity : first;
        if (old)
            memcpy(cache + head * capacity * SIZE, old + head * c->held * SIZE,
                   sizeof *old * SIZE * (size_t)kept);
        for (int token = 0; token < c->tokens; token++)
            place_head(cache + (head * capacity + first + token) * SIZE,
                       rows + ((sample * c->tokens + token) * GROUPS + head % GROUPS) * SIZE, turn,
                       first + token);
    }
    return cache;
}

static void check_grouped(grouped_case c)
{
    evaluation run = evaluate(
        "opset 21; tensor q f32[2,%d,8]; tensor k f32[2,%d,4]; tensor v f32[2,%d,4];"
        "tensor pk f32[2,2,%d,2]; tensor pv f32[2,2,%d,2]; tensor last i32[2] %d %d;"
        "tensor total i32[] %d; tensor c f32[8,1]; tensor s f32[8,1]; tensor sink f32[4];" MS
        "GroupQueryAttention q k v pk pv last total c s _ _ %s -> y keys values num_heads=4 "
        "kv_num_heads=2 do_rotary=1 scale=9.0 local_window_size=%d softcap=%f;"
        "output y f32[]; output keys f32[]; output values f32[]",
        c.tokens, c.tokens, c.tokens, c.held, c.held, c.lengths[0] - 1, c.lengths[1] - 1,
        c.lengths[0], c.has_sink ? "sink" : "_", c.window ? c.window : -1, c.cap);
    int capacity = c.held > c.lengths[0] ? c.held : c.lengths[0];
    const double *turn[] = {elements(&run, "c"), elements(&run, "s")};
    const double *q = elements(&run, "q"), *sink = elements(&run, "sink");
    const double *keys = next_cache(&run, &c, capacity, "pk", elements(&run, "k"), turn);
    const double *values = next_cache(&run, &c, capacity, "pv", elements(&run, "v"), NULL);
    tn_shape shape = TN_SHAPE(BATCH, c.tokens, (int64_t)HEADS * SIZE);
    double *y = new_array(&run, tn_shape_elements(shape));
    for (int64_t row = 0; row < tn_shape_elements(shape) / SIZE; row++) {
        int64_t sample = row / HEADS / c.tokens, head = row % HEADS;
        int64_t start = (sample * GROUPS + head / (HEADS / GROUPS)) * capacity;
        int own = first_position(&c, sample) + (int)(row / HEADS % c.tokens);
        double query[SIZE], sum = c.has_sink ? exp(sink[head]) : 0;
        place_head(query, q + row * SIZE, turn, own);
        for (int key = 0; key <= own && key < c.lengths[sample]; key++) {
            const double *k = keys + (start + key) * SIZE;
            double score = 9 * (query[0] * k[0] + query[1] * k[1]);
            double weight = exp(c.cap ? c.cap * tanh(score / c.cap) : score);
            weight = c.window && own - key >= c.window ? 0 : weight;
            sum += weight;
            for (int i = 0; i < SIZE; i++)
                y[row * SIZE + i] += weight * values[(start + key) * SIZE + i];
        }
        for (int i = 0; i < SIZE; i++)
            y[row * SIZE + i] /= sum;
    }
    assert_output(&run, "y", shape, y);
    assert_output(&run, "keys", TN_SHAPE(BATCH, GROUPS, capacity, SIZE), keys);
    assert_output(&run, "values", TN_SHAPE(BATCH, GROUPS, capacity, SIZE), values);
    evaluation_free(&run);
}

static void grouped_attention_follows_its_cache(void **state)
{
    (void)state;
    check_grouped((grouped_case){3, 0, .lengths = {3, 2}}); /* prompts, one with padding */
    check_grouped((grouped_case){3, POSITIONS, .lengths = {3, 2}});
    check_grouped((grouped_case){1, 4, .lengths = {5, 3}}); /* the cache grows */
    check_grouped((grouped_case){2, POSITIONS, {6, 4}, .window = 3});
    check_grouped((grouped_case){2, POSITIONS, {6, 4}, .window = 3, .cap = 0.25});
    check_grouped((grouped_case){1, 4, {5, 5}, .has_sink = true});
}

static void what_cannot_run_is_named(void **state)
{
    (void)state;
    tn_context *context = open_or_skip(evaluated_on, 0);
    assert_fails(run_draft(context, "opset 21; tensor x f32[1]; output y f32[1];" MS
                                    "nchwc.ReorderInput x -> y"),
                 TN_UNSUPPORTED, "nchwc layout (save the model at ORT_ENABLE_EXTENDED");
    assert_fails(run_draft(context, "opset 21; tensor x f32[1,1]; output y f32[1];" MS
                                    "FusedGemm x x -> y activation=Swoosh"),
                 TN_UNSUPPORTED, "the activation 'Swoosh'");
    assert_fails(run_draft(context,
                           "opset 21; tensor x f32[1,1,1]; tensor old f32[1,1,2,1];"
                           "input last i32[1] 2; tensor total i32[] 2; output y f32[1,1,1] 0;" MS
                           "GroupQueryAttention x x x old old last total -> y "
                           "num_heads=1 kv_num_heads=1"),
                 TN_BAD_INDEX, "node_y");
    assert_fails(run_draft(context, "opset 21; tensor x f32[1]; output y f32[1];"
                                    "tenon.block.LSTM x x x -> y"),
                 TN_UNSUPPORTED, "op tenon.block.LSTM");
    tn_close(context);
}

int main(int argc, char **argv)
{
    evaluated_on = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fused_ops_equal_their_parts),
        cmocka_unit_test(grouped_attention_follows_its_cache),
        cmocka_unit_test(what_cannot_run_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
