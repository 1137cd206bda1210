/* Making and cutting files in the scratch folder, for the tests of what reads them. */
#pragma once

#include "support/command.h"
#include "support/seeds.h"

#include <endian.h>
#include <math.h>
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
    keep_seed_file(path);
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

static inline void put_positions(const char *path, size_t count)
{
    packed_position *positions = calloc(count, sizeof *positions);
    assert_non_null(positions);
    uint64_t random = 1;
    for (size_t i = 0; i < count; i++)
        positions[i] = random_position(&random);
    put_bytes(path, "w", positions, count * sizeof *positions);
    free(positions);
}

/* MNIST-style files, whose names start with `prefix`, such as "data/train". An image is noise with
 * two bright lines, at a height that tells its class. */
static inline void put_images(const char *prefix, uint32_t count)
{
    enum { SIDE = 28 };
    char images[200], labels[200];
    snprintf(images, sizeof images, "%s-images-idx3-ubyte", prefix);
    snprintf(labels, sizeof labels, "%s-labels-idx1-ubyte", prefix);
    put_bytes(images, "w",
              (uint32_t[]){htobe32(0x803), htobe32(count), htobe32(SIDE), htobe32(SIDE)}, 16);
    put_bytes(labels, "w", (uint32_t[]){htobe32(0x801), htobe32(count)}, 8);
    uint64_t random = count;
    for (uint32_t image = 0; image < count; image++) {
        uint8_t pixels[SIDE * SIDE], label = (uint8_t)(next_random(&random) % 10);
        for (int i = 0; i < SIDE * SIDE; i++)
            pixels[i] = (uint8_t)(i / (2 * SIDE) == 2 + label ? 255 : next_random(&random) % 64);
        put_bytes(images, "a", pixels, sizeof pixels);
        put_bytes(labels, "a", &label, 1);
    }
}

/* The norm of the difference between two files' weights, over the norm of how far the second's
 * have moved from those in `start`. */
static inline double relative_drift(const char *path, const char *expected, const char *start)
{
    tn_archive *files[] = {new_archive(), new_archive(), new_archive()};
    assert_ok(tn_archive_read_safetensors(files[0], path));
    assert_ok(tn_archive_read_safetensors(files[1], expected));
    assert_ok(tn_archive_read_safetensors(files[2], start));
    double error = 0, movement = 0;
    tn_array first = {.size = sizeof first};
    for (size_t index = 0; tn_archive_at(files[2], index, &first) == TN_OK; index++) {
        const float *a = array_data(files[0], first.name, TN_F32, first.shape);
        const float *b = array_data(files[1], first.name, TN_F32, first.shape);
        for (int64_t i = 0; i < tn_shape_elements(first.shape); i++) {
            error += pow(a[i] - b[i], 2);
            movement += pow(b[i] - ((const float *)first.data)[i], 2);
        }
    }
    for (size_t i = 0; i < COUNT_OF(files); i++)
        tn_archive_free(files[i]);
    return sqrt(error / movement);
}
