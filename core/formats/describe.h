/* Describing things as JSON. */
#pragma once

#include "formats/file.h"

#include <jansson.h>

/* Any bytes as a JSON string: those that are not UTF-8 lose what is not ASCII. NULL only when
 * memory runs out. */
json_t *json_from_text(const char *text, size_t length);
json_t *json_from_shape(tn_shape shape);

/* Sets the fields that tn_file_describe gives for the format. */
tn_status npy_describe(const input_file *file, json_t *result);
