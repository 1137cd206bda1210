/* Collects the library's warnings. */
#pragma once

#include "support/test.h"

#include <stdio.h>

static inline void append_warning(void *text, tn_log_level level, const char *message)
{
    size_t used = strlen(text);
    if (level == TN_LOG_WARNING)
        snprintf((char *)text + used, 2048 - used, "%s\n", message);
}

/* An empty text, to which each warning from now on adds a line. */
static inline const char *collect_warnings(void)
{
    static char text[2048];
    *text = '\0';
    tn_set_log(append_warning, text);
    return text;
}
