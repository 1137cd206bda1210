/* What every other application header builds on: errors, logging, names and shapes.
 *
 * The library never aborts, exits or prints. A call that can fail returns a tn_status and leaves
 * its reason in tn_last_error(). Unless a declaration says otherwise:
 *
 * - What a call is given is needed only until it returns.
 * - A handle that a call makes is the caller's to free, before those that it was made from.
 *   Functions that free accept NULL.
 * - Texts are UTF-8 and end with a NUL. Reasons and log messages hold no control character but the
 *   line feed, so they can be printed as they are.
 * - Results do not depend on the calling thread's rounding mode, flush-to-zero or floating-point
 *   traps. A call sets the defaults, also for the callbacks that it makes, and restores the rest.
 * - In a struct that starts with `size`, set that to the struct's sizeof and start the rest from
 *   zero, so that it may grow. Structs without `size` and all constants are frozen.
 *
 * Any thread may call the functions of this header.
 */
#ifndef TENON_BASE_H
#define TENON_BASE_H

#include <tenon/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Passes a failure up to the caller. */
#define TN_TRY(call)                                                                               \
    do {                                                                                           \
        tn_status tn_try_status = (call);                                                          \
        if (tn_try_status != TN_OK)                                                                \
            return tn_try_status;                                                                  \
    } while (0)

/* The version of the library that is running, such as "0.2.0". Static. */
TN_API const char *tn_version(void);

/* Why this thread's latest failing call failed. Valid until its next call into the library. */
TN_API const char *tn_last_error(void);

/* Sets this thread's reason and returns `status`, for callbacks and for libraries built on Tenon.
 * An argument may be tn_last_error(), to add context to it. */
TN_API tn_status tn_fail(tn_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Sends the whole process's log messages to `callback`, from any thread, one at a time. NULL, the
 * default, drops them. The callback must not call the library, and its message is valid during the
 * call only. `user` is kept until the next tn_set_log returns. */
typedef void tn_log_fn(void *user, tn_log_level level, const char *message);
TN_API void tn_set_log(tn_log_fn *callback, void *user);
/* Adds a message to that log, for libraries built on Tenon. */
TN_API void tn_log_message(tn_log_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Static lower-case names, such as "f32" and "matmul". NULL for a value this version lacks. */
TN_API const char *tn_status_name(tn_status status);
TN_API const char *tn_type_name(tn_type type);
TN_API const char *tn_op_name(tn_op_kind kind);
TN_API const char *tn_code_name(tn_code code);
TN_API const char *tn_precision_name(tn_precision precision);

/* Converts `count` packed elements on the host as a cast in a graph would. The two sides must not
 * overlap, and need not be aligned. */
TN_API void tn_convert(void *target, tn_type target_type, const void *source, tn_type source_type,
                       size_t count);

/* Sizes from the outermost axis inwards. Also a plain list of axes where a call says so. */
typedef struct tn_shape {
    int64_t rank;
    int64_t sizes[TN_MAX_RANK];
} tn_shape;

/* TN_SHAPE(128, 784) takes one to eight sizes; TN_SCALAR has none. */
#define TN_COUNT_(a, b, c, d, e, f, g, h, count, ...) count
#ifdef __cplusplus
#define TN_SHAPE(...) (tn_shape{TN_COUNT_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}})
#define TN_SCALAR (tn_shape{0, {0}})
#else
#define TN_SHAPE(...) ((tn_shape){TN_COUNT_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0), {__VA_ARGS__}})
#define TN_SCALAR ((tn_shape){0, {0}})
#endif

/* The number of elements, or -1 if the rank or a size is out of range or the sizes other than 0
 * multiply to more than 2^56, or on a 32-bit system to 2^29 or more. */
TN_API int64_t tn_shape_elements(tn_shape shape);
TN_API bool tn_shape_equal(tn_shape a, tn_shape b);

/* For messages: tn_shape_format(shape).text is like "[128, 784]" until the statement ends. */
typedef struct tn_shape_text {
    char text[184];
} tn_shape_text;
TN_API tn_shape_text tn_shape_format(tn_shape shape);

#ifdef __cplusplus
}
#endif

#endif
