/* The values of an optimiser that may change between runs: its rate and each weight's settings. */
#pragma once

#include "train/algorithm.h"

/* In the order of a settings tensor. */
enum { RATE_SCALE, L2, WEIGHT_DECAY, CLAMP_LOW, CLAMP_HIGH, SETTING_COUNT };

/* An optimiser's name, which may be NULL. */
const char *optimizer_name(const char *given);

/* The rate's tensor. */
tn_node rate_node(const update *self);

/* Scalars of the weight's widened type: parts of its settings tensor, or fills if they are fixed.
 */
tn_status settings_nodes(const update *self, tn_node weight, tn_node settings[SETTING_COUNT]);
