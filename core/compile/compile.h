/* Turning a graph into a program. The compiler asks devices questions, and prepares nothing. */
#pragma once

#include "compile/program.h"

#include <tenon/plan.h>

/* Starts a compilation with a simplified copy of the graph. The caller frees it, also on failure.
 * With `as_spelled`, what was recognised as a primitive is computed as the graph spells it out. */
tn_status compiler_new(const tn_graph *graph, const tn_plan_options *options, bool as_spelled,
                       compiler **result);
void compiler_free(compiler *self);

/* Makes self->program anew, in the order of execution, avoiding the refusals noted so far. */
tn_status compile_program(compiler *self);
/* Takes over the caller's hold on a derived weight, and gives the program's storage for it. */
tn_status adopt_derived(compiler *self, parameter *derived, bool fixed, storage **result);
/* Gives every storage but the parameters an offset in one of program.blocks. It comes after
 * preparing, when the kernels have asked for their scratch memory. With `is_shared`, other plans
 * will use the same memory, so each storage that outlives a run gets a block of its own. */
tn_status allocate(compiler *self, bool is_shared);
