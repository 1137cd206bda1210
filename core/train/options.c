/* Checking the fields of a tn_optimizer. */
#include "base/sized.h"
#include "train/guard.h"

#include <math.h>

static bool is_fraction(double value)
{
    return value >= 0 && value < 1;
}

static tn_status check_flags(const tn_optimizer *optimizer)
{
    uint64_t flags = optimizer->flags;
    REQUIRE(flags < TN_OPTIMIZER_STEPS_PER_WEIGHT << 1, "%#" PRIx64 " has unknown flags", flags);
    REQUIRE(!(flags & TN_OPTIMIZER_NESTEROV) ||
                (optimizer->algorithm == TN_SGD && optimizer->momentum > 0),
            "Nesterov's form is for SGD with momentum");
    REQUIRE(!(flags & TN_OPTIMIZER_NO_BIAS_CORRECTION) || optimizer->algorithm == TN_ADAM,
            "only Adam can do without its bias correction");
    REQUIRE(!(flags & TN_OPTIMIZER_AMSGRAD) || optimizer->algorithm == TN_ADAM,
            "AMSGrad is a form of Adam");
    REQUIRE(optimizer->dampening == 0 ||
                (optimizer->algorithm == TN_SGD && isfinite(optimizer->dampening)),
            "dampening must be finite, and is for SGD");
    return TN_OK;
}

tn_status read_optimizer(const tn_optimizer *given, tn_optimizer *optimizer)
{
    REQUIRE(given && TN_HAS(given, lookahead_share),
            "the optimiser is NULL, or the size of its struct is not set");
    *optimizer = (tn_optimizer){.size = sizeof *optimizer};
    copy_shared_fields(optimizer, given);
    REQUIRE(optimizer->algorithm <= TN_RANGER, "%d is no algorithm", optimizer->algorithm);
    REQUIRE(isfinite(optimizer->rate) && optimizer->rate >= 0,
            "the rate must be finite and not negative");
    REQUIRE(is_fraction(optimizer->momentum) && is_fraction(optimizer->smoothing),
            "the momentum and the smoothing must be at least 0 and below 1");
    REQUIRE(optimizer->epsilon >= 0 && optimizer->max_gradient_norm >= 0,
            "epsilon and the largest gradient norm must not be negative");
    REQUIRE(optimizer->momentum == 0 ||
                (optimizer->algorithm != TN_SPARSE_SGD && optimizer->algorithm != TN_ADAGRAD &&
                 optimizer->algorithm != TN_ADADELTA),
            "sparse SGD, AdaGrad and AdaDelta have no momentum");
    REQUIRE(optimizer->algorithm != TN_RANGER ||
                (optimizer->lookahead_steps >= 1 && optimizer->lookahead_steps <= INT32_MAX &&
                 optimizer->lookahead_share >= 0 && optimizer->lookahead_share <= 1),
            "lookahead needs at least 1 step, and a share from 0 to 1");
    REQUIRE(optimizer->accumulate >= 0 && optimizer->accumulate <= INT32_MAX,
            "the runs to accumulate must be from 0 to 2^31 - 1");
    TN_TRY(check_loss_scaling(optimizer));
    return check_flags(optimizer);
}
