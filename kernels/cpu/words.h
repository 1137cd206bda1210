/* The inner loops of products with quantised weights, which are read where they lie.
 *
 * The weights of one column of the result are a line of 32-bit words, and each block is whole
 * words. A lane multiplies one float, two 16-bit or four 8-bit integers at a time, so a word is
 * taken in parts, each by a shift and a mask. No weight then changes its lane. Instead the
 * activations are prepared: for each vector of words, they have a vector for each part. */
#pragma once

#include "routines.h"

typedef enum arithmetic {
    IN_FLOATS,   /* float activations as they are */
    IN_ROUNDED,  /* the same, rounded to 8 bits with a scale for each block */
    IN_INTEGERS, /* 8-bit activations, no scales, and i32 results */
} arithmetic;

enum { WORD_BYTES = 4, WORD_ROWS = 6 };

typedef struct word_format {
    arithmetic arithmetic;
    int bits;
    int64_t words, block_words, blocks; /* in a line */
    const int32_t *block_of;            /* each word, up to a whole vector */
    /* What flipping its highest bit adds to a stored weight, or takes from a stored activation, to
     * give it the sign that the instructions want: 0, 128 or -128. */
    int32_t weight_shift, activation_shift;
    float middle; /* the zero point where there are no others, with the weights' shift */
    /* In a prepared row, after the parts, each word has the sum of its activations and their scale.
     * The first word of a rounded block has the sum of all. A row of integers has two numbers
     * at `sums`: what its results have too much, from multiply_lines and from a panel. */
    int64_t sums, scales;
} word_format;

/* Some words of some lines. */
typedef struct word_lines {
    const char *data; /* the first of them */
    int64_t pitch;    /* in bytes */
    int64_t count, first, words;
    /* Floats, which are read in whole vectors. The zeros have the weights' shift, or no data.
     * multiply_lines wants a row for each line, and a panel one for each block of these words. */
    tile scales, zeros;
    const char *upcoming; /* the words of the next panel, with the same pitch, or NULL */
} word_lines;

typedef struct word_routines {
    int64_t lanes, panel_width;
    int fields, fields_of_8_bits; /* how many integers a lane multiplies at a time */
    bool has_signed_weights;      /* of 8 bits, as factors of integers */

    /* Prepares a row from floats that fill whole vectors of words, and destroys them. */
    void (*prepare_floats)(const word_format *format, float *values, void *row);
    void (*prepare_bytes)(const word_format *format, const char *bytes, int64_t count, void *row);
    /* Makes floats of `count` zero points, up to a whole vector, and adds the weights' shift. */
    void (*shift_zeros)(const word_format *format, bool are_integers, void *zeros, int64_t count);

    /* One prepared row by whole lines. Writes up to LINES_TOGETHER results too many. */
    void (*multiply_lines)(const word_format *format, const word_lines *lines, const void *row,
                           void *results);
    /* Makes a panel of at most `panel_width` lines: a row for each part of each word, and one more.
     * For floats it is the weights, as typed_routines.multiply takes them. */
    void (*unpack)(const word_format *format, const word_lines *lines, void *panel);
    /* Prepared rows by a panel of integers. Adds to the results unless the words are the first.
     * They must have room for a whole panel, and both for a multiple of WORD_ROWS rows. */
    void (*multiply_panel)(const word_format *format, const word_lines *lines, const void *panel,
                           tile rows, int64_t count, tile results);
} word_routines;

extern const word_routines words_sse2, words_avx2, words_avxvnni, words_avx512, words_avx512vnni;
extern const word_routines words_vfp, words_neon, words_neondot, words_sve256, words_sve512;
