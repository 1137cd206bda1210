/* Making and cutting files in the scratch folder, for the tests of what reads them. */
#pragma once

#include "support/command.h"

#include <stdio.h>
#include <tenon/io.h>
#include <unistd.h>

/* A cmocka group set-up. */
static inline int enter_scratch_folder(void **state)
{
    (void)state;
    return chdir(scratch_folder());
}

/* `mode` is "w" to start the file or "a" to add to it. */
static inline void put_bytes(const char *path, const char *mode, const void *data, size_t bytes)
{
    FILE *file = fopen(path, mode);
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
}

static inline tn_archive *new_archive(void)
{
    tn_archive *archive;
    assert_ok(tn_archive_new(&archive));
    return archive;
}

/* The data of an array that must exist with this type and shape. */
static inline void *array_data(const tn_archive *archive, const char *name, tn_type type,
                               tn_shape shape)
{
    tn_array array = {.size = sizeof array};
    assert_ok(tn_archive_find(archive, name, &array));
    assert_int_equal(array.type, type);
    assert_string_equal(tn_shape_format(array.shape).text, tn_shape_format(shape).text);
    return array.data;
}

/* A position as a file holds it. */
typedef struct packed_position {
    uint64_t occupancy;
    uint8_t nibbles[16];
    int16_t score;
    uint8_t result, kings[2], spare[3];
} packed_position;

/* A small generator, so that a test's data is the same everywhere. */
static inline uint32_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 33);
}

/* Two kings and up to 30 other pieces at random. The side with more of them wins. */
static inline packed_position random_position(uint64_t *state)
{
    packed_position position = {0};
    for (uint32_t pieces = 2 + next_random(state) % 31;
         (uint32_t)__builtin_popcountll(position.occupancy) < pieces;)
        position.occupancy |= UINT64_C(1) << next_random(state) % 64;
    int index = 0;
    for (uint64_t left = position.occupancy; left; left &= left - 1, index++) {
        int side = index < 2 ? index : (int)(next_random(state) % 2);
        int type = index < 2 ? 5 : (int)(next_random(state) % 5);
        if (index < 2)
            position.kings[side] = (uint8_t)(__builtin_ctzll(left) ^ (56 * side));
        position.nibbles[index / 2] |= (uint8_t)((8 * side + type) << (index % 2 * 4));
        position.score = (int16_t)(position.score + (side ? -100 : 100));
    }
    position.result = (uint8_t)(1 + (position.score > 0) - (position.score < 0));
    return position;
}
