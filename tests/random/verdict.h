/* Whether some devices give the reference's results for one seed's graph. */
#pragma once

#include "record.h"

typedef enum verdict {
    WITHIN_BOUND, /* of its narrowest type */
    WITHIN_NOISE, /* the error is no more than noise causes on the reference */
    UNSTABLE,     /* it overflows, or magnifies errors until some result means nothing */
    WRONG,
    VERDICTS
} verdict;

/* The options of `tested` follow from the seed. `title` starts the message about a wrong result. */
verdict judge_seed(tn_context *reference, setting tested, uint64_t seed, const char *title);
