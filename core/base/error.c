/* Each thread's reason for its latest failure, and the process's log. */
#include "base/error.h"

#include "base/mutex.h"
#include "base/printable.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char reason[REASON_BYTES];
static _Thread_local uint64_t reasons_given;

STATIC_MUTEX(log_lock, false);
static tn_log_fn *log_callback;
static void *log_user;

const char *tn_last_error(void)
{
    return reason;
}

uint64_t reason_stamp(void)
{
    return reasons_given;
}

const char *reason_since(uint64_t stamp, tn_status status)
{
    if (stamp != reasons_given)
        return reason;
    return tn_status_name(status) ? tn_status_name(status) : "unknown status";
}

tn_status tn_fail(tn_status status, const char *format, ...)
{
    char text[REASON_BYTES]; /* an argument may be the old reason */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    make_printable(text);
    memcpy(reason, text, strlen(text) + 1);
    reasons_given++;
    return status;
}

void keep_error(kept_error *kept, tn_status status)
{
    if (status == TN_OK || kept->status != TN_OK)
        return;
    kept->status = status;
    memcpy(kept->reason, reason, sizeof reason);
}

tn_status take_error(kept_error *kept)
{
    tn_status status = kept->status;
    if (status != TN_OK)
        tn_fail(status, "%s", kept->reason);
    kept->status = TN_OK;
    return status;
}

void tn_set_log(tn_log_fn *callback, void *user)
{
    mutex_lock(&log_lock);
    log_callback = callback;
    log_user = user;
    mutex_unlock(&log_lock);
}

void tn_log_message(tn_log_level level, const char *format, ...)
{
    mutex_lock(&log_lock);
    if (log_callback) {
        char text[4 * REASON_BYTES];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        log_callback(log_user, level, make_printable(text));
    }
    mutex_unlock(&log_lock);
}
