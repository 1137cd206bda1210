/* Small ONNX models for tests, written as text. Statements end with ';' and are one of:
 *
 *     opset 18                         may be repeated, and followed by a domain
 *     input x f32[batch,3] 1 2 3       the values are for run_draft; so are an output's
 *     input n c64[1]                   a type that Tenon lacks
 *     output y f32[1,3] 2 4 6
 *     tensor w f32[3] 2 2 2            an initializer in raw_data; random without values
 *     tensor w int4[4] 16 255          a narrow type, by its bytes
 *     typed w i8[2] -1 1               the same in float_data, int32_data and so on
 *     external w f32[3] location=w.bin offset=4
 *     Mul x w -> y                     a node called node_y; _ is an operand left out
 *     Pad x -> y mode=edge pads=[1,1] value=0.5
 *     my.domain.Op:overload x -> y floats=[0.5,2] texts=[a,b]
 *     function my.F a -> b k=1.0; Elu a -> b alpha=@k; end     with a default, and its own opset
 *     sparse 2 3                       the last two tensors are values and indices for this shape;
 *                                      Constant -> c sparse_value=_ takes it over
 *     then; ...; yield t               a branch, like `else`, for If c -> y then_branch=then
 *     body b i c x; ...; yield c y     a graph with inputs, for Loop n _ x -> y body=b; they nest
 */
#pragma once

#include "support/command.h"

#include <tenon/onnx.h>

/* Writes the model to `name` in scratch_folder(), and gives its path, valid until the next call. */
const char *write_draft(const char *name, const char *text);

/* What session_open and run_draft load with. */
extern tn_onnx_load_options draft_options;

/* A model on its way to a plan. */
typedef struct session {
    tn_parameters *set;
    tn_onnx *model;
    tn_graph *graph;
    tn_onnx_builder *builder;
    tn_plan *plan;
    tn_session *running; /* for a test to make, in place of a plan */
} session;

/* Writes and loads a model, and makes a builder for it. Close the session whatever this returns. */
tn_status session_open(session *opened, tn_context *context, const char *text);
void session_close(session *opened);

/* Runs a model on its inputs' values, and gives the first failure, a wrong output included. */
tn_status run_draft(tn_context *context, const char *text);
/* Runs a session on the inputs that `text` declares, and holds it against the outputs there. */
tn_status check_draft(tn_session *running, const char *text);
/* Runs each, and prints those that fail. */
size_t count_failing_drafts(tn_context *context, const char *const *texts, size_t count);
