/* What a plan does, for people and for their tools. Part of libtenon-io. */
#ifndef TENON_EXPLAIN_H
#define TENON_EXPLAIN_H

#include <tenon/plan.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tn_explain_format {
    TN_EXPLAIN_TEXT = 0,     /* a table for people; its layout may change */
    TN_EXPLAIN_JSON = 1,     /* tn_plan_info and each tn_step_info */
    TN_EXPLAIN_GRAPHVIZ = 2, /* the steps and what each reads, coloured by device */
    TN_EXPLAIN_TRACE = 3,    /* Chrome's trace events, a row for each device */
} tn_explain_format;

/* Describes each step: its device, why earlier devices refused it, and its time in the latest
 * tn_plan_profile. `title` may be NULL. The caller frees the UTF-8 `text` with free(). Call it from
 * the plan's thread. */
TN_API tn_status tn_plan_explain(tn_plan *plan, tn_explain_format format, const char *title,
                                 char **text);

#ifdef __cplusplus
}
#endif

#endif
