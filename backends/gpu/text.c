/* Grows source text, and finds the embedded kernel files. */
#include "text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { USUAL_PIECE = 256 };

static bool make_room(gpu_text *text, size_t extra)
{
    size_t needed = text->length + extra + 1;
    if (text->failed || needed <= text->capacity)
        return !text->failed;
    char *grown = realloc(text->data, 2 * needed);
    text->failed = !grown;
    if (!grown)
        return false;
    text->data = grown;
    text->capacity = 2 * needed;
    return true;
}

void gpu_text_add(gpu_text *text, const char *start, size_t length)
{
    if (!make_room(text, length))
        return;
    memcpy(text->data + text->length, start, length);
    text->length += length;
    text->data[text->length] = '\0';
}

void gpu_text_append_list(gpu_text *text, const char *format, va_list arguments)
{
    if (!strchr(format, '%')) {
        gpu_text_add(text, format, strlen(format));
        return;
    }
    /* The first try nearly always fits, and otherwise gives the length. */
    for (size_t length = USUAL_PIECE; make_room(text, length);) {
        size_t room = text->capacity - text->length;
        va_list copy;
        va_copy(copy, arguments);
        int written = vsnprintf(text->data + text->length, room, format, copy);
        va_end(copy);
        text->failed = written < 0;
        length = (size_t)written;
        if (length < room) {
            text->length += length;
            return;
        }
    }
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
