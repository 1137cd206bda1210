/* The places of attention's operands, which its gradient's begin with. */
#pragma once

enum {
    ATTENTION_Q,
    ATTENTION_K,
    ATTENTION_V,
    ATTENTION_MASK,
    ATTENTION_LENGTH,
    ATTENTION_INPUTS,
    ATTENTION_GIVEN_MAXIMUM = ATTENTION_INPUTS,
    ATTENTION_GIVEN_SUM,
    ATTENTION_DY,
    ATTENTION_DOT,
    ATTENTION_BACKPROP_INPUTS,
};

/* The gradient's outputs are in the places of q, k and v. */
enum { ATTENTION_Y, ATTENTION_MAXIMUM, ATTENTION_SUM, ATTENTION_OUTPUTS };
