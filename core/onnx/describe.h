/* Describing a model without loading it. */
#pragma once

#include "formats/describe.h"

/* Sets the fields that tn_file_describe gives for a model. */
tn_status onnx_describe(const char *path, const input_file *file, json_t *result);
