/* Counts the ops, primitives and kernels that plans have run, to show what the graphs reach. */
#pragma once

#include "support/test.h"

enum { MOST_ENTRIES = 1024 };

typedef struct tally_entry {
    char heading[32], name[96];
    uint64_t count;
} tally_entry;

/* Zeroed at first. It holds no pointer, so processes can share it. */
typedef struct tally {
    tally_entry entries[MOST_ENTRIES];
    size_t count;
} tally;

void tally_plan(tally *counts, tn_plan *plan);
void tally_merge(tally *counts, const tally *more);
void tally_print(tally *counts);
/* A primitive that no device has run, or NULL. */
const char *tally_missing_primitive(const tally *counts);
