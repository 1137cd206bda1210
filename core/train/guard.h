/* What guards a step: loss scaling, the gradients' norm, and skipping where that is not finite. */
#pragma once

#include "train/algorithm.h"

tn_status check_loss_scaling(const tn_optimizer *optimizer);

/* Decides whether steps may be skipped, and gives the f32 factor that undoes the loss scale. */
tn_status guard_start(update *self, tn_node *unscale);

/* Looks at the gradients times `factor`, if anything needs their norm, and sets self->is_finite.
 * Gives the factor with the clipping in it. */
tn_node guard_step(update *self, const tn_node *gradients, size_t count, tn_node factor);
