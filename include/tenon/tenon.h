/* Everything an application needs from libtenon. */
#ifndef TENON_TENON_H
#define TENON_TENON_H

#include <tenon/context.h>
#include <tenon/decoder.h>
#include <tenon/device.h>
#include <tenon/graph.h>
#include <tenon/layers.h>
#include <tenon/ops.h>
#include <tenon/parameters.h>
#include <tenon/plan.h>
#include <tenon/session.h>
#include <tenon/train.h>
#include <tenon/walk.h>

#endif
