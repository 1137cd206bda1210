/* The files that `tenon run --output` writes. */
#pragma once

#include "cli.h"

#include <tenon/io.h>
#include <tenon/onnx.h>

typedef struct output_file {
    const char *name; /* of the output that goes to an npy file, or NULL for all as safetensors */
    const char *path;
} output_file;

/* One for each flag, and then one without a path. The caller frees the list. Wrong usage exits. */
output_file *find_output_files(invocation *call, const tn_onnx *model, text_list flags);
tn_status write_output_files(const output_file *files, const tn_archive *outputs);
