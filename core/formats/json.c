/* Texts and shapes as JSON. */
#include "formats/describe.h"

#include <stdlib.h>
#include <string.h>

json_t *json_from_text(const char *text, size_t length)
{
    json_t *value = json_stringn(text, length);
    char *ascii = value ? NULL : strndup(text, length);
    if (!ascii)
        return value;
    for (size_t i = 0; i < length; i++)
        ascii[i] = (unsigned char)ascii[i] < 128 ? ascii[i] : '?';
    value = json_string(ascii);
    free(ascii);
    return value;
}

json_t *json_from_shape(tn_shape shape)
{
    json_t *sizes = json_array();
    for (int axis = 0; axis < shape.rank; axis++)
        if (json_array_append_new(sizes, json_integer(shape.sizes[axis]))) {
            json_decref(sizes);
            return NULL;
        }
    return sizes;
}
