/* What must work with any installed Tenon, however it was built. */
#pragma once

#include "support/command.h"

/* Moves the tree at `installed` to a new `folder`, both in the scratch folder. Later commands find
 * it through $TREE, $TENON and pkg-config. */
void use_tree(const char *installed, const char *folder);

/* `device` may be a plugin in the scratch folder, and be followed by further flags. */
outcome train_small_gpt(const char *device);

void command_trains(void **state);
void example_builds_with_pkg_config(void **state);
void template_builds_passes_and_falls_back(void **state);

/* How many steps of the first plan that --json --explain shows have this op on this device. */
int count_steps(const json_t *output, const char *op, const char *device);
