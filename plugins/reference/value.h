/* Scalars of every type, held in 64 bits, and how they convert, load and store. */
#pragma once

#include <tenon/plugin.h>

/* `real` for the float types; `integer` for the others, a bool being 0 or 1. */
typedef union value {
    double real;
    int64_t integer;
} value;

/* The nearest value that `type` can hold: floats round to even and integers wrap. */
value narrow(value x, tn_type type);
value cast(value x, tn_type from, tn_type to);

/* Integers wrap at 64 bits. */
value add(value a, value b, tn_type type);
value multiply(value a, value b, tn_type type);

/* `position` counts elements. Storing narrows. */
value load(const void *memory, int64_t position, tn_type type);
void store(void *memory, int64_t position, tn_type type, value x);
