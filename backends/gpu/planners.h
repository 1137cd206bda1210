/* The planner of each kind of op. */
#pragma once

#include "builder.h"

gpu_planner gpu_plan_map;
