/* The choices among kernel variants that an owner's measurement may overrule. Each is an option of
 * a device: the kit reads them, and `tenon tune` tries them in this order. */
#pragma once

/* X(NAME, the option's key, its values...) */
#define GPU_EACH_CHOICE(X)                                                                         \
    X(PRODUCT_TILES, "product_tiles", "small", "medium", "short", "large")                         \
    X(ATTENTION_TILES, "attention_tiles", "small", "medium", "large")                              \
    X(SOFTMAX_TILES, "softmax_tiles", "small", "medium", "large")                                  \
    X(PRODUCT_THREADS, "product_threads", "64", "128", "256")                                      \
    X(THIN_LOADS, "thin_loads", "4", "8", "16")                                                    \
    X(SPLITTING, "splitting", "less", "usual", "more", "most")                                     \
    X(WINOGRAD, "winograd", "off", "on")

#define GPU_CHOICE_NAME(name, ...) GPU_CHOICE_##name,
enum { GPU_EACH_CHOICE(GPU_CHOICE_NAME) GPU_CHOICE_COUNT };
enum { GPU_MOST_CHOICE_VALUES = 4 };

typedef struct gpu_choice {
    const char *key;
    const char *values[GPU_MOST_CHOICE_VALUES + 1]; /* up to a NULL */
} gpu_choice;

#define GPU_CHOICE_ROW(name, key, ...) {key, {__VA_ARGS__}},
#define GPU_CHOICE_ROWS GPU_EACH_CHOICE(GPU_CHOICE_ROW)

/* For each choice, its value's position counted from 1, or 0 to leave it as it is. */
typedef struct gpu_choices {
    unsigned char of[GPU_CHOICE_COUNT];
} gpu_choices;
