/* A case: one op, where its operands lie, how they are filled, and how right its results must be.
 *
 * A case follows from its seed and the device's profile alone. All its operands lie in one image
 * of bytes, between guard zones. The device and the reference each run on a copy of that image.
 */
#pragma once

#include "../cli.h"
#include "dice.h"
#include "ops/list.h"

#include <stdio.h>

/* What a case may assume about the device. */
typedef struct profile {
    uint64_t features;
    uint32_t alignment;
    bool large; /* it is quick enough for tensors of millions of elements */
} profile;

typedef enum filling {
    FILL_UNIFORM,     /* floats within `spread` of `centre`; integers small or of any size */
    FILL_TIES,        /* a few whole numbers, so that many are equal */
    FILL_FACTORS,     /* floats within `spread` of 1 or -1, or odd integers: products stay alive */
    FILL_PROBABILITY, /* from 0 to `spread`, and often exactly 0 */
    FILL_INDICES,     /* below `limit` */
    FILL_LISTS,       /* the same, in rows that a -1 may end early */
    FILL_LENGTHS,     /* from a little below 0 to a little above `limit` */
    FILL_SWEEP,       /* every pairing of special values, then a magnitude each round */
} filling;

enum {
    SPECIAL_NAN = 1 << 0,
    SPECIAL_INFINITY = 1 << 1,
    SPECIAL_MINUS_INFINITY = 1 << 2,
    SPECIAL_ANY = SPECIAL_NAN | SPECIAL_INFINITY | SPECIAL_MINUS_INFINITY,
};

typedef struct recipe {
    filling filling;
    double centre, spread; /* a sweep keeps its magnitudes below a `spread` that is not 0 */
    int64_t limit;
    unsigned specials; /* sprinkled among floats */
    bool bad_indices;
    /* Lengths, one for each entry of axis 0. From there on, axis 1 is poison. */
    const struct operand *ends_at;
} recipe;

typedef struct operand {
    tn_operand view;
    recipe data;
    uint32_t slot; /* among the op's inputs or outputs */
    bool is_output, adds;
    bool broadcasts;        /* is often stretched from fewer elements, as a bias is */
    struct operand *alias;  /* the input or output with the same memory */
    struct operand *holder; /* the first operand of its storage; NULL without memory */
    int64_t start, extent;  /* of a holder's storage: in bytes from the image's start; elements */
    /* An output is `exact`, or may be off by the case's accuracy times the larger of its own
     * magnitude and `scale`, the magnitude of what it was computed from. */
    bool exact;
    double scale;
} operand;

typedef struct program {
    tn_expr expr;
    tn_instruction code[TN_MAX_INSTRUCTIONS];
} program;

typedef enum size_class { SIZE_TINY, SIZE_MEDIUM, SIZE_LARGE } size_class;

typedef enum layout_style {
    LAYOUT_ROW_MAJOR,
    LAYOUT_USUAL, /* what compilers mostly make: transposes, channels last, broadcasts */
    LAYOUT_ANY,
} layout_style;

/* It points into itself, so it never moves. */
typedef struct check_case {
    dice dice;
    profile device;
    int64_t number;
    size_class size;
    layout_style layout;
    tn_type type;    /* a wish: an op that has no use for it takes f32 */
    bool plain;      /* uses no feature and no special value */
    bool aligned;    /* sizes and offsets are multiples of 8 or more, as vector paths need */
    bool rare_types; /* may use f64, i64, i16 and i8, which a GPU can lack */

    tn_op op;
    tn_window window;
    tn_attention_settings attention;
    const tn_operand *inputs[TN_MAX_OPERANDS], *outputs[TN_MAX_OPERANDS];
    operand operands[TN_MAX_OPERANDS];
    uint32_t operand_count;
    program programs[3];
    uint32_t program_count;

    double accuracy;   /* of the arithmetic, before a result is narrowed */
    bool signed_zeros; /* an exact result must keep the sign of a zero too */
    int rounds;        /* runs of the one kernel, each on new data */
    int64_t bytes;     /* of the image */
    int64_t split;     /* from here on the image lies in a second buffer */
} check_case;

typedef void case_builder(check_case *c);

/* ---- Building (case.c) ---------------------------------------------------------------------- */

/* Chooses the character of a case. A builder follows, and then finish_case. */
void start_case(check_case *c, tn_op_kind kind, const profile *device, dice seed, int64_t number);
/* The simplest form of an op on `type`, if the op has a use for that type. */
void start_plain_case(check_case *c, tn_op_kind kind, tn_type type);
void finish_case(check_case *c);

bool may_use(const check_case *c, uint64_t feature);
bool sometimes(check_case *c, int percent); /* never in a plain case */

/* Each settles the case's type and its accuracy. */
tn_type float_type(check_case *c);
tn_type number_type(check_case *c);
tn_type any_type(check_case *c);
double accuracy_of(tn_type type);
/* For products: settles the precision too. */
void choose_precision(check_case *c);

enum { MOST_FLOAT_FACTORS = 2000 }; /* of a product whose rounding stays within bounds */

/* The most elements of one operand, and the most multiply-adds, that suit the case. */
int64_t element_budget(const check_case *c);
int64_t work_budget(const check_case *c);
/* At most `most` and mostly above half of it; often at or beside the edge of a tile. */
int64_t draw_size(check_case *c, int64_t most);
/* Such sizes, that multiply to at most `budget`. */
void draw_sizes(check_case *c, int64_t *sizes, int64_t count, int64_t budget);
tn_shape draw_shape(check_case *c, int64_t rank);

tn_shape shape_of(const operand *x);
operand *add_input(check_case *c, tn_type type, tn_shape shape);
operand *add_indices(check_case *c, filling how, tn_shape shape, int64_t limit);
operand *add_output(check_case *c, tn_type type, tn_shape shape, double scale);
operand *add_optional_output(check_case *c, bool present, tn_type type, tn_shape shape,
                             double scale);
void skip_input(check_case *c);
void maybe_constant(check_case *c, operand *input);
/* Whether the input got some of `specials`. Such a case takes no prologue and no epilogue. */
bool maybe_specials(check_case *c, operand *input, unsigned specials);

/* Sometimes gives an f16 input values near its largest, so that their sums and squares need f32.
 * Returns the factor by which they have grown, or 1. */
double maybe_huge(check_case *c, operand *input);
/* Sums beyond the range of f16, which an epilogue scales back into it, as that of a mean does. */
bool maybe_overflowing(check_case *c, operand *terms, operand *sums);

/* ---- Expressions (expressions.c), added after all the operands that the kind lists ----------- */

program *new_program(check_case *c);
uint16_t emit(program *p, tn_instruction instruction);
/* The input becomes a random prologue, of the same magnitude. Returns whether it did. */
bool maybe_prologue(check_case *c, operand *input, bool exact);
/* The same for a product's first input, whose rows it may normalise too. */
void maybe_row_prologue(check_case *c, operand *input);
void maybe_epilogue(check_case *c, operand *output, int percent);

/* ---- Memory (layout.c) and data (data.c) ---------------------------------------------------- */

void lay_out(check_case *c);

/* Visits an operand's elements in row-major order, from a walk that is zero but for `operand`. */
typedef struct walk {
    const operand *operand;
    int64_t count; /* visited so far, this one included */
    int64_t coordinates[TN_MAX_RANK];
    int64_t byte; /* where this one lies in the image */
} walk;
bool walk_on(walk *w);

enum { POISON = 0xff, OUTPUT_GUARD = 0x3c, SWEEP_ROUNDS = 7, SWEEP_ELEMENTS = 907 };

/* Constant operands change only when this does. */
int constants_generation(const check_case *c, int round);
void fill_image(const check_case *c, int round, uint8_t *image);

/* ---- Judging (compare.c) and describing (describe.c) ---------------------------------------- */

/* Fails with a reason unless `actual` is close enough to `expected`, and equal to it outside the
 * outputs. It overwrites the outputs in `actual`. */
tn_status compare_images(const check_case *c, int round, uint8_t *actual, const uint8_t *expected);

void describe_case(const check_case *c, FILE *file);

/* ---- The builders --------------------------------------------------------------------------- */

/* Each primitive NAME has NAME_cases, in the file of its family. */
typedef struct op_cases {
    case_builder *build;
    int64_t usual_count;
} op_cases;

#define DECLARE_CASES(kind, name) extern const op_cases name##_cases;
EACH_PRIMITIVE(DECLARE_CASES)

case_builder build_instruction; /* instructions.c */
case_builder build_constants;   /* constants.c */

int64_t instruction_case_count(void);
int64_t constants_case_count(void);
