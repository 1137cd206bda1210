/* The faulty plugin: another plugin's arithmetic behind a device that is as awkward as asked.
 *
 * It always has memory of its own and a queue. It also holds its caller to plugin.h: an undeclared
 * feature, a transfer out of range, or freeing what queued work needs is an error.
 */
#pragma once

#include "ops/list.h"

#include <tenon/plugin.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        tn_status try_status = (call);                                                             \
        if (try_status != TN_OK)                                                                   \
            return try_status;                                                                     \
    } while (0)

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

extern const tn_host *host;

/* ---- options.c ------------------------------------------------------------------------------ */

typedef enum moment { WHEN_ANSWERING, WHEN_PREPARING, WHEN_COMPILING } moment;

typedef struct settings {
    char wrap[64];
    uint64_t refused_kinds; /* bit i stands for tn_op_kind i */
    uint64_t share, seed;   /* the percentage of other ops that is refused, and which */
    moment when;
    uint64_t hidden_features;
    uint64_t limit; /* bytes in one allocation; 0 for no limit of its own */
    uint64_t late;
    uint64_t failing_call, losing_call; /* counted from 1; 0 for none */
} settings;

#define OPTION_KEYS "wrap refuse only share seed when hide limit late fail lose"

tn_status read_settings(const tn_option *options, size_t count, settings *result);

/* ---- queue.c -------------------------------------------------------------------------------- */

/* What the caller holds as a buffer: never the address of the bytes. */
typedef struct block {
    void *inner;
    uint64_t bytes;
} block;

/* A launch that outlives the call which made it. */
typedef struct kept_launch {
    const tn_op *op;
    const tn_kernel *kernel; /* the wrapped plugin's */
    uint32_t flags;
    tn_binding bindings[TN_MAX_OPERANDS + 1]; /* inputs, outputs, scratch; the rest are zero */
} kept_launch;

typedef enum action { DO_LAUNCH, DO_LOAD, DO_COPY, DO_PACK, DO_UNPACK } action;

typedef struct work {
    action action;
    kept_launch launch;
    const void *recording; /* that the launch came from, or NULL */
    tn_binding target, source;
    const void *host_source; /* read when the work is done, unless there is `taken` */
    void *taken;             /* memory of its own, freed with the work */
    uint64_t bytes;
    tn_layout layout; /* its data is `taken` */
} work;

typedef struct device {
    settings settings;
    const tn_plugin *inner;
    void *handle;
    tn_device_traits traits;
    uint64_t calls;
    bool is_lost;
    work *queue;
    size_t queued;
    uint64_t finished; /* works before queue[0] */
    tn_status deferred;
    char deferred_reason[256];
} device;

enum { QUEUE_LENGTH = 2048 };

/* Counts a call of the plugin, and fails it with `failure` if its turn has come. */
tn_status count_call(device *self, const char *name, tn_status failure);

void enqueue(device *self, const work *item);
/* Does the first `count` works. */
void drain(device *self, size_t count);
tn_status take_deferred(device *self);
/* Before a block, kernel, recording or `bytes` of host memory go away. */
void expect_unused(device *self, const void *object, uint64_t bytes);

/* ---- buffers.c ------------------------------------------------------------------------------ */

extern const tn_buffer_table buffer_table;

tn_status pack(void *handle, const tn_layout *layout, tn_binding plain, tn_binding packed,
               uint32_t flags);
tn_status unpack(void *handle, const tn_layout *layout, tn_binding plain, tn_binding packed);

/* Does any work but a launch now. */
tn_status transfer(const device *self, const work *item);
tn_status wait_for_inner(const device *self);

/* ---- ops.c ---------------------------------------------------------------------------------- */

extern const tn_op_table op_table;

tn_status finish_preparing(void *handle, tn_kernel *const *kernels, size_t count, bool *refused);
tn_status keep_launch(const device *self, const tn_launch *launch, kept_launch *kept);
tn_status run_launch(const device *self, const kept_launch *kept);
