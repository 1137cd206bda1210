/* Rate schedules, computed on the device from the count of steps. */
#include "graph/build.h"

#include <math.h>
#include <tenon/train.h>

static tn_status check_schedule(const tn_schedule *schedule)
{
    REQUIRE(schedule && TN_HAS(schedule, factor),
            "the schedule is NULL, or the size of its struct is not set");
    REQUIRE(schedule->decay <= TN_DECAY_COSINE, "%d is no decay", schedule->decay);
    REQUIRE(schedule->warm_up >= 0 && schedule->warm_up <= INT32_MAX,
            "the warm-up must be from 0 to 2^31 - 1 steps");
    if (schedule->decay == TN_DECAY_NONE)
        return TN_OK;
    REQUIRE(schedule->steps >= 1 && schedule->steps <= INT32_MAX,
            "the schedule's steps must be from 1 to 2^31 - 1");
    REQUIRE(schedule->factor >= 0 && isfinite(schedule->factor),
            "the schedule's factor must be finite and not negative");
    if (schedule->factor == 0 && schedule->decay <= TN_DECAY_EXPONENTIAL)
        tn_log_message(TN_LOG_WARNING,
                       "the schedule's factor is 0, so learning stops at its first decay");
    return TN_OK;
}

/* factor^exponent. The logarithm keeps a factor such as 0.9999999, which f32 would not. */
static tn_node power_of(double factor, tn_node exponent)
{
    return factor > 0 ? tn_exp(times(exponent, log(factor))) : tn_cast(equals(exponent, 0), TN_F32);
}

static tn_node decay_factor(const tn_schedule *schedule, tn_node elapsed)
{
    tn_node steps = tn_scalar(elapsed, (double)schedule->steps);
    if (schedule->decay == TN_DECAY_STEP)
        return power_of(schedule->factor, tn_cast(tn_divide(elapsed, steps), TN_F32));
    double share = 1 / (double)schedule->steps;
    if (schedule->decay == TN_DECAY_EXPONENTIAL)
        return power_of(schedule->factor, times(tn_cast(elapsed, TN_F32), share));
    /* Counting what is left keeps the small rates at the end accurate. */
    tn_node left = times(tn_cast(tn_relu(tn_subtract(steps, elapsed)), TN_F32), share);
    if (schedule->decay == TN_DECAY_COSINE)
        left = tn_square(tn_sin(times(left, M_PI / 2)));
    return plus(times(left, 1 - schedule->factor), schedule->factor);
}

tn_node tn_schedule_factor(const tn_schedule *schedule, tn_node step)
{
    BEGIN_OP("schedule", step);
    OP_TRY(check_schedule(schedule));
    OP_REQUIRE(step->type == TN_I32, "the count of steps must be i32");
    double warm_up = (double)schedule->warm_up;
    tn_node factor = schedule->decay == TN_DECAY_NONE
                         ? tn_fill(scope.graph, TN_F32, step->shape, 1)
                         : decay_factor(schedule, plus(step, -warm_up));
    if (warm_up == 0)
        return factor;
    tn_node rising = times(plus(tn_cast(step, TN_F32), 1), 1 / warm_up);
    return tn_where(tn_less(step, tn_scalar(step, warm_up)), rising, factor);
}
