/* Exports a graph, imports the file again, and holds its outputs against the graph's own.
 *
 * If TENON_TEST_EXPORTS names a folder, each model is also left there with its inputs and the
 * graph's outputs, for tools/peers/exports.py. */
#pragma once

#include "support/files.h"

#include <tenon/onnx.h>

/* Both sides run on the reference. Adds an input's values, which are converted to its type. */
void add_input(tn_archive *inputs, tn_node input, const double *values);

/* Runs the graph and the model "model.onnx" on the inputs. Gives how many outputs differ: by more
 * than `accuracy` times their size, taken as at least that of ones, or in an integer, an infinity
 * or a NaN. */
int count_differences(const char *title, const tn_graph *graph, const tn_archive *inputs,
                      double accuracy);

/* cmocka's group set-up and teardown: they enter the scratch folder, and open `reference`. */
extern tn_context *reference;
int open_reference(void **state);
int close_reference(void **state);
