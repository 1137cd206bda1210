/* The networks that `tenon train` and `tenon bench` share. The layers of the small ones are named
 * l1, l2, ... (linear), c1, c2, ... (convolution) and n1, n2, ... (batch norm).
 */
#pragma once

#include <tenon/graph.h>

/* f32 images [B, C, H, W] -> logits [B, classes] */
typedef tn_node classifier_fn(tn_node images, int64_t classes);

classifier_fn mlp_logits;     /* hidden layers of 512 and 256 */
classifier_fn lenet_logits;   /* LeNet-5 with ReLU and max-pooling */
classifier_fn convnet_logits; /* three blocks of convolution, batch norm, ReLU and max-pooling */

enum { RESNET_STAGES = 4, RESNET_CHANNELS = 64 /* of the first stage; each doubles them */ };

/* A residual network with `blocks` basic blocks in each stage: ResNet-18 for 2. Its layers
 * have torchvision's names. */
tn_node resnet_logits(tn_node images, int64_t classes, int64_t blocks);

/* The mean softmax cross-entropy, with labels [B]. */
tn_node classifier_loss(tn_node logits, tn_node labels);

enum {
    NNUE_FEATURES = 768, /* colour, piece and square */
    NNUE_ACTIVE = 32,    /* the most features of one view */
    NNUE_OUTPUTS = 8,    /* buckets by the number of pieces */
};

/* The two views' features [B, K] and the output bucket [B] -> the expected result [B, 1], from 0 to
 * 1. Features lie below NNUE_FEATURES * king_buckets. With several king buckets the first layer is
 * l1.weight plus l1.shared, which all of them have in common. */
tn_node nnue_prediction(tn_node ours, tn_node theirs, tn_node bucket, int64_t width,
                        int64_t king_buckets);
/* The same before the sigmoid. */
tn_node nnue_logit(tn_node ours, tn_node theirs, tn_node bucket, int64_t width,
                   int64_t king_buckets);

/* The mean squared error, with targets [B] or [B, 1]. */
tn_node nnue_loss(tn_node prediction, tn_node target);

/* Of queries, keys and values [B, H, T, D]. */
tn_node causal_attention(tn_node q, tn_node k, tn_node v);

typedef struct gpt_sizes {
    int64_t layers, width, heads, vocabulary; /* `heads` divides `width` */
    bool recompute;                           /* each block is computed again for the gradient */
} gpt_sizes;

/* The most heads of at least 64 values that a width divides into, or 1. */
int64_t usual_heads(int64_t width);

/* Tokens [B, T] -> logits [B, T, vocabulary], for the token after each. This is GPT-2 without
 * dropout, under its layers' names; their weights have tn_linear's layout and first values. */
tn_node gpt_logits(tn_node tokens, const gpt_sizes *sizes);
