/* A convolution whose windows lie much in the padding, as dilated ones on small images do. A tile
 * is summed tap by tap, each over the positions at which that tap is inside the image. */
#pragma once

#include "product.h"
#include "sliding.h"

/* The start of the state of a convolution. */
typedef struct conv_product {
    cpu_product product;
    sliding_axis axes[SLIDING_AXES];
    tn_operand x;                /* as the product finds it */
    size_t tap_sums, tap_places; /* of a worker */
} conv_product;

bool suits_single_taps(const conv_product *conv);
/* After plan_product, for a product whose `sum` is sum_single_taps. */
void plan_single_taps(conv_product *conv);
sum_fn sum_single_taps;
