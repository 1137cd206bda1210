/* The names of the version and of enum values. */
#include "base/error.h"
#include "base/types.h"

#define NAME_OF(names, value) ((size_t)(value) < COUNT_OF(names) ? (names)[value] : NULL)

const char *tn_version(void)
{
    return TENON_VERSION;
}

const char *tn_status_name(tn_status status)
{
    static const char *const names[] = {
        "ok",          "unsupported",           "bad argument", "out of memory",
        "device lost", "launch failed",         "bad index",    "not found",
        "bad file",    "input or output error", "interrupted"};
    return NAME_OF(names, status);
}

const char *tn_type_name(tn_type type)
{
    return (size_t)type < TYPE_COUNT ? type_records[type].name : NULL;
}

const char *tn_code_name(tn_code code)
{
    static const char *const names[] = {
        "constant", "load",   "index",  "result",   "store",      "cast",        "narrow",
        "where",    "random", "add",    "subtract", "multiply",   "divide",      "remainder",
        "min",      "max",    "negate", "abs",      "less",       "less_equal",  "equal",
        "and",      "or",     "xor",    "not",      "shift_left", "shift_right", "pow",
        "sqrt",     "exp",    "expm1",  "log",      "log1p",      "sin",         "cos",
        "tan",      "asin",   "acos",   "atan",     "tanh",       "sigmoid",     "erf",
        "floor",    "ceil",   "round",  "row_mean"};
    return NAME_OF(names, code);
}

const char *tn_precision_name(tn_precision precision)
{
    static const char *const names[] = {"full", "split", "half", "int8"};
    return NAME_OF(names, precision);
}
