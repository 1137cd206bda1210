/* Holds every test of a program to the memory that a refusal may take. */
#pragma once

#include "support/test.h"

#include <sys/resource.h>

static inline int check_resident_peak(void **state)
{
    (void)state;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    print_message("resident at most %ld MiB so far\n", usage.ru_maxrss >> 10);
    return usage.ru_maxrss >= 1 << 20; /* KiB */
}

#define within_1_gib(test) cmocka_unit_test_teardown(test, check_resident_peak)
