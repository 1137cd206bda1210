/* The workloads that run only on request: ResNet, GPT-2 and attention. */
#include "../networks.h"
#include "workloads.h"

#include <inttypes.h>
#include <math.h>
#include <tenon/layers.h>

enum { IMAGENET_CLASSES = 1000 };

/* One sample's forward multiply-adds after the first convolution, whose result has that side. */
static double resnet_products(int64_t side, int64_t blocks)
{
    double total = IMAGENET_CLASSES * (RESNET_CHANNELS << (RESNET_STAGES - 1));
    for (int stage = 0; stage < RESNET_STAGES; stage++) {
        side = (side + 1) / 2;
        /* A stage that widens starts with a convolution and a shortcut from half its channels. */
        double taps = 18 * (double)blocks - (stage ? 4 : 0);
        total += taps * pow((double)side * (RESNET_CHANNELS << stage), 2);
    }
    return total;
}

tn_status build_resnet(trial *run)
{
    int64_t batch = run->shape.batch, side = run->shape.width, half = (side + 1) / 2;
    int64_t blocks = run->shape.layers / 2 / RESNET_STAGES;
    if (blocks == 0 || run->shape.layers != blocks * 2 * RESNET_STAGES + 2)
        return tn_fail(TN_BAD_ARGUMENT, "a ResNet has 10, 18, 26, ... layers");
    double first_layer = (double)half * (double)half * RESNET_CHANNELS * 3 * 7 * 7;
    run->flops = 2 * (double)batch * (2 * first_layer + 3 * resnet_products(half, blocks));
    tn_graph_set_training(run->graph, true);
    tn_node images = floats(run, "images", TN_SHAPE(batch, 3, side, side));
    tn_node labels = indices(run, "labels", TN_SHAPE(batch), IMAGENET_CLASSES);
    return add_training(run,
                        classifier_loss(resnet_logits(images, IMAGENET_CLASSES, blocks), labels),
                        tn_momentum(1e-3));
}

/* The multiply-adds of one sequence's two products, without the half that causality masks. */
static double attention_products(int64_t tokens, double width)
{
    return (double)tokens * (double)tokens * width;
}

tn_status build_gpt(trial *run)
{
    extents shape = run->shape;
    if (shape.width % shape.heads != 0)
        return tn_fail(TN_BAD_ARGUMENT,
                       "a width of %" PRId64 " does not divide into %" PRId64 " heads", shape.width,
                       shape.heads);
    double width = (double)shape.width, tokens = (double)shape.tokens;
    double layer = 12 * tokens * width * width + attention_products(shape.tokens, width);
    run->flops = 6 * (double)shape.batch *
                 ((double)shape.layers * layer + tokens * width * (double)shape.vocabulary);
    gpt_sizes sizes = {shape.layers, shape.width, shape.heads, shape.vocabulary, shape.recompute};
    tn_node text = indices(run, "tokens", TN_SHAPE(shape.batch, shape.tokens), shape.vocabulary);
    tn_node next = indices(run, "labels", TN_SHAPE(shape.batch, shape.tokens), shape.vocabulary);
    return add_training(run, classifier_loss(gpt_logits(text, &sizes), next), tn_adamw(1e-3));
}

/* check_attention relies on the order of the inputs and outputs. */
tn_status build_attention(trial *run)
{
    extents sizes = run->shape;
    tn_shape shape = TN_SHAPE(sizes.batch, sizes.heads, sizes.tokens, sizes.width);
    run->flops = (sizes.gradient ? 6 : 2) * (double)sizes.batch *
                 attention_products(sizes.tokens, (double)sizes.heads * (double)sizes.width);
    tn_node operands[3], gradients[3];
    /* The queries' range spreads the scores, so that a row is far from the mean of its values. */
    operands[0] = random_input(run, "q", float_type(run), shape, -4, 4);
    operands[1] = floats(run, "k", shape);
    operands[2] = floats(run, "v", shape);
    tn_node y = causal_attention(operands[0], operands[1], operands[2]);
    tn_output(y, "y");
    if (sizes.gradient) {
        tn_gradients(tn_multiply(y, floats(run, "dy", shape)), operands, 3, gradients);
        tn_output(gradients[0], "dq");
        tn_output(gradients[1], "dk");
        tn_output(gradients[2], "dv");
    }
    return TN_OK;
}
