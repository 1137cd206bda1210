/* Grows source text, and finds the embedded kernel files. */
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(gpu_text *text, size_t extra)
{
    size_t needed = text->length + extra + 1;
    if (needed <= text->capacity)
        return true;
    char *grown = realloc(text->data, 2 * needed);
    if (!grown)
        return false;
    text->data = grown;
    text->capacity = 2 * needed;
    return true;
}

void gpu_text_append_list(gpu_text *text, const char *format, va_list arguments)
{
    va_list measured;
    va_copy(measured, arguments);
    int length = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (text->failed || length < 0 || !make_room(text, (size_t)length)) {
        text->failed = true;
        return;
    }
    vsnprintf(text->data + text->length, (size_t)length + 1, format, arguments);
    text->length += (size_t)length;
}

void gpu_text_append(gpu_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    gpu_text_append_list(text, format, arguments);
    va_end(arguments);
}

char *gpu_text_take(gpu_text *text)
{
    char *data = text->data;
    if (text->failed) {
        free(data);
        data = NULL;
    }
    *text = (gpu_text){0};
    return data;
}

const char *gpu_file_content(const char *name)
{
    for (const gpu_file *file = gpu_files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file->content;
    return NULL;
}
