/* Many rows by quantised weights, a panel at a time.
 *
 * Unpacking transposes squares of words, so that the lanes run across the lines. As in multiply.h,
 * a few rows by a few vectors of sums then stay in registers, while each step multiplies a row of
 * the panel by a broadcast lane of each row. Rounded activations' sums leave after each block. */
#pragma once

#include "dot.h"

enum {
    PANEL_VECTORS = VECTOR_REGISTERS / 8,
    PANEL_WIDTH = PANEL_VECTORS * LANES,
    LINES_AHEAD = LANES / 2
};

INLINE float_vector of_block(const word_format *format, const word_lines *lines, tile values,
                             int64_t word, int64_t line)
{
    if (!values.data)
        return splat_float(format->middle);
    return load_floats(row_of(values, format->block_of[word] - format->block_of[lines->first]) +
                       line);
}

/* Adds to `excess` what products of integers with these words will have too much. */
INLINE vector unpack_words(const arithmetic kind, const int bits, const word_format *format,
                           const word_lines *lines, int64_t word, int64_t line, vector words,
                           scalar *panel, vector excess)
{
    const int parts = parts_of(kind, bits);
    float_vector scales = {0}, zeros = {0};
    if (kind == IN_FLOATS) {
        scales = of_block(format, lines, lines->scales, lines->first + word, line);
        zeros = of_block(format, lines, lines->zeros, lines->first + word, line);
    }
    vector weights[MOST_PARTS];
    UNROLLED
    for (int part = 0; part < parts; part++) {
        weights[part] = part_of(kind, bits, words, part);
        store(panel + (word * parts + part) * PANEL_WIDTH + line,
              kind == IN_FLOATS ? (vector)((to_floats(weights[part]) - zeros) * scales)
                                : weights[part]);
    }
    if (kind == IN_INTEGERS && PAIRS_PARTS)
        excess = add_products(8, excess, &weights[0], &weights[1], 1);
    return kind == IN_INTEGERS ? add_shifted_products(format, excess, weights, parts) : excess;
}

INLINE void read_square(const int bits, const word_format *format, const char *source,
                        int64_t pitch, int64_t lines, int64_t words, vector *square)
{
    UNROLLED
    for (int i = 0; i < LANES; i++, source += pitch)
        square[i] = i < lines ? load_words(bits, format, source, words) : (vector){0};
    transpose(square);
}

static void read_any_square(const word_format *format, const char *source, int64_t pitch,
                            int64_t lines, int64_t words, vector *target)
{
    vector square[LANES];
    if (lines >= LANES && words >= LANES)
        read_square(8, format, source, pitch, LANES, LANES, square);
    else
        read_square(8, format, source, pitch, lines, words, square);
    UNROLLED
    for (int i = 0; i < LANES; i++)
        target[i] = square[i];
}

INLINE void unpack_of(const arithmetic kind, const int bits, const word_format *shared,
                      const word_lines *given, scalar *panel)
{
    const word_format format = *shared; /* copies, which no store can change */
    const word_lines lines = *given;
    for (int64_t line = 0; line < lines.count; line += LANES) {
        vector excess = {0};
        for (int64_t word = 0; word < lines.words; word += LANES) {
            vector square[LANES];
            read_any_square(shared, lines.data + line * lines.pitch + word * WORD_BYTES,
                            lines.pitch, lines.count - line, lines.words - word, square);
            for (int64_t i = 0; i < smaller(LANES, lines.words - word); i++)
                excess = unpack_words(kind, bits, &format, &lines, word + i, line, square[i], panel,
                                      excess);
        }
        store(panel + lines.words * parts_of(kind, bits) * PANEL_WIDTH + line, excess);
    }
}

static void unpack(const word_format *format, const word_lines *lines, void *panel)
{
    WITH_FORMAT(unpack_of, format, lines, panel);
}

/* Some rows on their way over a panel. */
typedef struct panel_pass {
    const word_lines *lines;
    const scalar *panel;
    tile rows, results;
    const char *upcoming; /* LINES_AHEAD lines of the next panel, or NULL */
} panel_pass;

/* Takes `together` parts of a word. */
INLINE void sum_parts(const bool pairs, const int bits, const scalar *const *left, int64_t place,
                      const scalar *right, vector (*sums)[PANEL_VECTORS], const int rows,
                      const int vectors, const int together)
{
    vector weights[PANEL_VECTORS][2];
    UNROLLED
    for (int i = 0; i < vectors * together; i++) {
        vector *loaded = &weights[i / together][i % together];
        *loaded = load(right + i / together * LANES + i % together * PANEL_WIDTH);
#if defined(__AVX2__)
        __asm__("" : "+v"(*loaded)); /* or each row would load it again */
#endif
    }
    UNROLLED
    for (int row = 0; row < rows; row++) {
        const scalar *lane = left[row] + place;
        const vector activations[] = {splat(*lane), splat(lane[(together - 1) * LANES])};
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] =
                pairs ? add_paired_products(sums[row][i], weights[i], activations)
                      : add_products(bits, sums[row][i], weights[i], activations, together);
    }
}

INLINE void sum_word(const bool pairs, const int bits, const scalar *const *left, int64_t word,
                     const scalar *right, vector (*sums)[PANEL_VECTORS], const int rows,
                     const int vectors)
{
    const int parts = parts_of(IN_ROUNDED, bits), together = bits < 8 || pairs ? 2 : 1;
    UNROLLED
    for (int part = 0; part < parts; part += together)
        sum_parts(pairs, bits, left, word + part * LANES,
                  right + (word * parts + part) * PANEL_WIDTH, sums, rows, vectors, together);
}

/* The words belong to one vector of them. */
INLINE void sum_words(const bool is_whole, const bool pairs, const int bits, const panel_pass *pass,
                      int64_t first, int64_t end, vector (*sums)[PANEL_VECTORS], const int rows,
                      const int vectors)
{
    const int parts = parts_of(IN_ROUNDED, bits);
    const int64_t done = first - pass->lines->first, pitch = pass->rows.pitch;
    const scalar *right = pass->panel + done * parts * PANEL_WIDTH;
    if (pass->upcoming && first % LANES == 0) {
        UNROLLED
        for (int i = 0; i < LINES_AHEAD; i++)
            __builtin_prefetch(pass->upcoming + i * pass->lines->pitch + done * WORD_BYTES, 0, 2);
    }
    const scalar *upper = row_of(pass->rows, 0) + first + (first & -LANES) * (parts - 1);
    const scalar *lower = upper + WORD_ROWS / 2 * pitch;
    __asm__("" : "+r"(upper), "+r"(lower)); /* a pointer for each row would be spilled */
    const scalar *const left[] = {upper, upper + pitch, upper + 2 * pitch,
                                  lower, lower + pitch, lower + 2 * pitch};
    if (is_whole) {
        UNROLLED
        for (int word = 0; word < LANES; word++)
            sum_word(pairs, bits, left, word, right, sums, rows, vectors);
        return;
    }
    for (int64_t word = 0; NEARLY_ALWAYS(word < end - first); word++)
        sum_word(pairs, bits, left, word, right, sums, rows, vectors);
}

INLINE void multiply_integers(const word_format *format, const panel_pass *pass, const int rows,
                              const int vectors)
{
    const word_lines *lines = pass->lines;
    const scalar *excess = pass->panel + lines->words * parts_of(IN_INTEGERS, 8) * PANEL_WIDTH;
    vector sums[WORD_ROWS][PANEL_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] = (lines->first ? load(row_of(pass->results, row) + i * LANES)
                                         : -splat(row_of(pass->rows, row)[format->sums + 1])) -
                           load(excess + i * LANES);
    }
    int64_t word = lines->first;
    const int64_t last = word + lines->words;
    for (; NEARLY_ALWAYS(word + LANES <= last); word += LANES)
        sum_words(true, PAIRS_PARTS, 8, pass, word, word + LANES, sums, rows, vectors);
    sum_words(false, PAIRS_PARTS, 8, pass, word, last, sums, rows, vectors);
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            store(row_of(pass->results, row) + i * LANES, sums[row][i]);
    }
}

INLINE void multiply_rounded(const int bits, const word_format *format, const panel_pass *pass,
                             const int rows, const int vectors)
{
    const word_lines *lines = pass->lines;
    const int64_t last = lines->first + lines->words;
    for (int row = 0; row < rows && lines->first == 0; row++)
        memset(row_of(pass->results, row), 0, vectors * sizeof(vector));
    for (int64_t word = lines->first, end; word < last; word = end) {
        end = smaller(last, (format->block_of[word] + 1) * format->block_words);
        vector sums[WORD_ROWS][PANEL_VECTORS] = {0};
        for (int64_t first = word; first < end; first = (first | (LANES - 1)) + 1)
            sum_words(false, false, bits, pass, first, smaller((first | (LANES - 1)) + 1, end),
                      sums, rows, vectors);
        UNROLLED
        for (int i = 0; i < vectors; i++) {
            const float_vector scales = of_block(format, lines, lines->scales, word, i * LANES);
            const float_vector zeros = of_block(format, lines, lines->zeros, word, i * LANES);
            UNROLLED
            for (int row = 0; row < rows; row++) {
                const float *own = (const float *)row_of(pass->rows, row) + word;
                scalar *total = row_of(pass->results, row) + i * LANES;
                const float_vector sum =
                    to_floats(sums[row][i]) * own[format->scales] - zeros * own[format->sums];
                store(total, (vector)(load_floats(total) + sum * scales));
            }
        }
    }
}

INLINE void multiply_panel_of(const arithmetic kind, const int bits, const word_format *shared,
                              const word_lines *given, const scalar *panel, tile rows,
                              int64_t count, tile results)
{
    const word_format format = *shared; /* copies, which no store can change */
    const word_lines lines = *given;
    const int tallest = PAIRS_PARTS && VECTOR_REGISTERS == 16 ? 4 : WORD_ROWS;
    for (int64_t first = 0, height, ahead = 0; first < count;
         first += height, ahead += LINES_AHEAD) {
        panel_pass pass = {&lines,
                           panel,
                           {row_of(rows, first), rows.pitch},
                           .results = {row_of(results, first), results.pitch}};
        if (lines.upcoming && ahead < PANEL_WIDTH)
            pass.upcoming = lines.upcoming + ahead * lines.pitch;
        if (kind == IN_ROUNDED) {
            height = WORD_ROWS / 2;
            multiply_rounded(bits, &format, &pass, WORD_ROWS / 2, PANEL_VECTORS);
        } else if (2 * lines.count <= PANEL_WIDTH) {
            height = WORD_ROWS;
            multiply_integers(&format, &pass, WORD_ROWS, PANEL_VECTORS / 2);
        } else if (count - first > tallest - 2) {
            height = tallest;
            multiply_integers(&format, &pass, tallest, PANEL_VECTORS);
        } else {
            height = 2;
            multiply_integers(&format, &pass, 2, PANEL_VECTORS);
        }
    }
}

static void multiply_panel(const word_format *format, const word_lines *lines, const void *panel,
                           tile rows, int64_t count, tile results)
{
    if (format->arithmetic == IN_INTEGERS)
        multiply_panel_of(IN_INTEGERS, 8, format, lines, panel, rows, count, results);
    else
        WITH_BITS(multiply_panel_of, IN_ROUNDED, format, lines, panel, rows, count, results);
}
