/* Threads of audio and game code round otherwise, flush subnormal numbers or trap. */
#include "trainer.h"

#include <fenv.h>

#ifdef __x86_64__
#include <xmmintrin.h>

static uint64_t control_bits(void)
{
    return _mm_getcsr() & ~_MM_EXCEPT_MASK;
}

static void flush_to_zero(void)
{
    _mm_setcsr(_mm_getcsr() | 0x8040); /* of results, and of operands */
}
#elif defined(__arm__)
static uint64_t control_bits(void)
{
    return __builtin_arm_get_fpscr() & 0x07ffff00;
}

static void flush_to_zero(void)
{
    __builtin_arm_set_fpscr(__builtin_arm_get_fpscr() | 1 << 24);
}
#else
static uint64_t control_bits(void)
{
    uint64_t bits;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}

static void flush_to_zero(void)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(control_bits() | 1 << 24));
}
#endif

static void round_up(void)
{
    fesetround(FE_UPWARD);
}

static void trap(void)
{
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW);
}

typedef struct results {
    float loss, converted, sigmoid, tiny[ROWS * WIDTH];
} results;

static tn_status compute_edges(const trainer *run, results *made)
{
    tn_graph *graph = tn_graph_new(run->set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SCALAR);
    tn_node tiny = tn_weight(graph, "tiny", TN_F32, TN_SHAPE(ROWS * WIDTH), TN_NORMAL, 0, 1e-39);
    tn_output(tn_sigmoid(x), "sigmoid");
    tn_output(tn_multiply(tn_sin(tn_multiply(tiny, x)), tn_reciprocal(tn_scalar(x, 3))), "tiny");
    tn_plan *plan;
    tn_status status = tn_compile(graph, NULL, &plan);
    tn_graph_free(graph);
    TN_TRY(status);
    TN_TRY(tn_plan_set(plan, "x", &(float){-100}, sizeof(float)));
    TN_TRY(tn_plan_run(plan));
    TN_TRY(tn_plan_get(plan, "sigmoid", &made->sigmoid, sizeof made->sigmoid));
    status = tn_plan_get(plan, "tiny", made->tiny, sizeof made->tiny);
    tn_plan_free(plan);
    return status;
}

static tn_status compute(const char *devices, results *made)
{
    trainer run;
    tn_convert(&made->converted, TN_F32, &(double){1.1e-40}, TN_F64, 1);
    TN_TRY(trainer_open(&run, devices, TN_F32));
    TN_TRY(trainer_run(&run, &made->loss));
    TN_TRY(compute_edges(&run, made));
    trainer_close(&run);
    return TN_OK;
}

static void every_mode_gives_the_same_bits_and_is_restored(void **state)
{
    static void (*const modes[])(void) = {flush_to_zero, round_up, trap};
    static results expected, actual[COUNT_OF(modes)];
    tn_close(open_or_skip(*state, 0));
    /* The modes come first, so that no kernel cache stands in for compiling under them. */
    for (size_t i = COUNT_OF(modes); i-- > 0;) {
        modes[i]();
        uint64_t before = control_bits();
        tn_status status = compute(*state, &actual[i]);
        uint64_t after = control_bits();
        fesetenv(FE_DFL_ENV);
        assert_ok(status);
        assert_int_equal(after, before);
    }
    assert_ok(compute(*state, &expected));
    assert_true(expected.sigmoid >= 0 && expected.sigmoid < 1e-40F && expected.converted > 0);
    for (size_t i = 0; i < COUNT_OF(modes); i++)
        assert_true(memcmp((const char *)&actual[i], (const char *)&expected, sizeof expected) ==
                    0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_mode_gives_the_same_bits_and_is_restored, "cpu:threads=3"),
        cmocka_unit_test_prestate(every_mode_gives_the_same_bits_and_is_restored, "vulkan"),
        cmocka_unit_test_prestate(every_mode_gives_the_same_bits_and_is_restored, "opencl"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
