/* Source text under construction, and the kernel files embedded in the kit. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

/* All zero is empty. Once memory has run out, appending does nothing and `failed` stays set. */
typedef struct gpu_text {
    char *data;
    size_t length, capacity;
    bool failed;
} gpu_text;

void gpu_text_add(gpu_text *text, const char *start, size_t length);
void gpu_text_append(gpu_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
void gpu_text_append_list(gpu_text *text, const char *format, va_list arguments);

/* Hands over the text, for free(), and leaves `text` empty. NULL if memory ran out. */
char *gpu_text_take(gpu_text *text);

typedef struct gpu_file {
    const char *name, *content;
} gpu_file;

/* Made by kernels/gpu/embed.py. A NULL name ends the list. */
extern const gpu_file gpu_files[];

/* NULL if there is no such file. */
const char *gpu_file_content(const char *name);
