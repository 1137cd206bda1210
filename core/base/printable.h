/* Keeps users' names from steering a terminal or breaking XML. The libraries and the command share
 * this file. */
#pragma once

#include <stddef.h>
#include <string.h>

/* The length of the UTF-8 character at `text` if it is a control other than a line feed, an
 * override of the direction of writing, or one of the two that XML forbids. Otherwise 0. */
static inline size_t unprintable_length(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    if ((at[0] < ' ' && at[0] != '\n') || at[0] == 0x7f)
        return 1;
    if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
        return 2;
    if (at[0] == 0xe2 && at[1] == 0x80 && at[2] >= 0xaa && at[2] <= 0xae)
        return 3;
    return at[0] == 0xef && at[1] == 0xbf && (at[2] == 0xbe || at[2] == 0xbf) ? 3 : 0;
}

/* Replaces each such character by a question mark, in place, and returns `text`. */
static inline char *make_printable(char *text)
{
    char *kept = text;
    for (const char *next = text; *next; kept++) {
        size_t length = unprintable_length(next);
        *kept = length ? '?' : *next;
        next += length ? length : 1;
    }
    *kept = '\0';
    return text;
}
