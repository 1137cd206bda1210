/* The instruction sets that there are kernels for, and which of them the processor has. */
#include "device.h"
#include "words.h"

#include <strings.h>

typedef struct instruction_set {
    const char *name;
    const cpu_routines *routines;
    const word_routines *words;
    bool (*is_present)(void); /* NULL: always */
} instruction_set;

/* Each table goes from the slowest to the fastest. */
#if defined(__aarch64__)
#include <sys/auxv.h>
#include <sys/prctl.h>

static bool has_dot_product(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

#if defined(WITH_SVE)
/* Kernels for one length of vector are wrong with any other. Workers inherit the length. */
static bool has_sve_of(int bits)
{
    const int setting = prctl(PR_SVE_GET_VL, 0L, 0L, 0L, 0L);
    return setting >= 0 && (setting & PR_SVE_VL_LEN_MASK) * 8 == bits;
}

static bool has_sve256(void)
{
    return has_sve_of(256);
}

static bool has_sve512(void)
{
    return has_sve_of(512);
}

#define NAMES "neon, neondot, sve256, sve512"
#else
#define NAMES "neon, neondot"
#endif
static const instruction_set sets_known[] = {
    {"neon", &routines_neon, &words_neon, NULL},
    {"neondot", &routines_neon, &words_neondot, has_dot_product},
#if defined(WITH_SVE)
    {"sve256", &routines_sve256, &words_sve256, has_sve256},
    {"sve512", &routines_sve512, &words_sve512, has_sve512},
#endif
};
#elif defined(__arm__)
#include <sys/auxv.h>

static bool has_neon(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ARM_NEON;
}

#define NAMES "vfp, neon"
static const instruction_set sets_known[] = {
    {"vfp", &routines_vfp, &words_vfp, NULL},
    {"neon", &routines_neon, &words_neon, has_neon},
};
#elif defined(ONLY_SSE2)
#define NAMES "sse2"
static const instruction_set sets_known[] = {{"sse2", &routines_sse2, &words_sse2, NULL}};
#else
#include <cpuid.h>

/* Older clangs' __builtin_cpu_supports knows neither F16C nor AVX-VNNI. */
static bool has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && c & bit_F16C;
}

static bool has_avxvnni(void)
{
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVXVNNI;
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

static bool has_avx512vnni(void)
{
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}

#define NAMES "sse2, avx2, avxvnni, avx512, avx512vnni"
static const instruction_set sets_known[] = {
    {"sse2", &routines_sse2, &words_sse2, NULL},
    {"avx2", &routines_avx2, &words_avx2, has_avx2},
    {"avxvnni", &routines_avx2, &words_avxvnni, has_avxvnni},
    {"avx512", &routines_avx512, &words_avx512, has_avx512},
    {"avx512vnni", &routines_avx512, &words_avx512vnni, has_avx512vnni},
};
#endif

enum { SET_COUNT = sizeof sets_known / sizeof *sets_known };

static bool is_present(const instruction_set *set)
{
    return !set->is_present || set->is_present();
}

const char *newest_instruction_set(void)
{
    const instruction_set *set = &sets_known[SET_COUNT - 1];
    while (!is_present(set))
        set--;
    return set->name;
}

/* Skylake servers and their refreshes write past the cache more slowly than through it. With an
 * older instruction set they run what older processors do. */
static bool gains_past_cache(const cpu_routines *routines)
{
#if defined(__x86_64__) && !defined(ONLY_SSE2)
    if (routines != &routines_avx512)
        return routines == &routines_avx2;
    return !__builtin_cpu_is("skylake-avx512") && !__builtin_cpu_is("cascadelake") &&
           !__builtin_cpu_is("cooperlake");
#else
    (void)routines;
    return false;
#endif
}

tn_status use_instruction_set(cpu_device *device, const char *name)
{
    for (const instruction_set *set = sets_known; set < sets_known + SET_COUNT; set++) {
        if (strcasecmp(name, set->name) != 0)
            continue;
        if (!is_present(set))
            return host->fail(TN_NOT_FOUND, "this processor lacks %s; its newest set is %s",
                              set->name, newest_instruction_set());
        device->routines = set->routines;
        device->words = set->words;
        device->gains_past_cache = gains_past_cache(set->routines);
        return TN_OK;
    }
    return host->fail(TN_BAD_ARGUMENT, "isa=%s is not one of " NAMES, name);
}
