/* The devices that each seed's graph runs on. */
#pragma once

#include "support/test.h"

/* Neighbouring seeds share a context, since opening a GPU takes longer than running a graph. */
enum { SEEDS_IN_GROUP = 8 };

typedef struct open_list {
    char names[400];
    tn_context *context;
    bool has_gpu;
} open_list;

/* Zeroed at first. Large graphs have a list of their own. */
typedef struct open_lists {
    open_list usual, large;
} open_lists;

/* `mix` is `host` or a GPU plugin, for which a list is drawn, or else a list. */
const open_list *open_for_seed(open_lists *lists, const char *mix, uint64_t seed);
void close_lists(open_lists *lists);

/* reverser.c. Every list ends with it. */
const tn_plugin *reverser_plugin(const tn_host *host);
