/* The files that --input names. */
#pragma once

#include "cli.h"

#include <tenon/io.h>

/* Adds to `inputs` each of the model's that the files hold, in the type that the model takes. */
tn_status read_input_files(tn_parameters *set, const tn_onnx *model, text_list flags,
                           tn_archive *inputs);
/* The FILE of [NAME=]FILE. */
const char *path_in(const char *flag_text);
double element_of(const void *data, tn_type type, size_t index);
