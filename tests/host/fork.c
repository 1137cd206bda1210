/* What the child of a fork can do with the contexts of its parent. */
#include "trainer.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct heritage {
    trainer run;
    const char *devices;
    float expected;
} heritage;

static bool trains_on(void *argument)
{
    heritage *left = argument;
    float loss;
    bool works = trainer_run(&left->run, &loss) == TN_OK && loss == left->expected;
    trainer_close(&left->run);
    return works;
}

static void a_cpu_context_goes_on_in_the_child(void **state)
{
    (void)state;
    heritage left;
    float loss;
    assert_ok(trainer_open(&left.run, "cpu:threads=3", TN_F32));
    assert_ok(trainer_run(&left.run, &loss));
    assert_ok(trainer_run(&left.run, &left.expected));
    trainer_close(&left.run);

    assert_ok(trainer_open(&left.run, "cpu:threads=3", TN_F32));
    assert_ok(trainer_run(&left.run, &loss));
    assert_in_child(trains_on, &left);
    assert_true(trains_on(&left));
}

static atomic_bool is_finished;

static void *keep_writing(void *set)
{
    static const float zeros[1 << 16];
    while (!is_finished)
        tn_parameters_write(set, "w", zeros, sizeof zeros);
    return NULL;
}

static bool finds_its_tensor(void *set)
{
    return tn_parameters_find(set, "w", NULL) == TN_OK;
}

static void no_lock_stays_held_in_the_child(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "w", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(1 << 16), NULL));
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, keep_writing, set), 0);
    for (int i = 0; i < 20; i++)
        assert_in_child(finds_its_tensor, set);
    is_finished = true;
    pthread_join(writer, NULL);
    tn_parameters_free(set);
    tn_close(context);
}

static bool is_refused(void *argument)
{
    heritage *left = argument;
    float loss;
    bool refuses =
        trainer_run(&left->run, &loss) == TN_DEVICE_LOST && strstr(tn_last_error(), "fork");
    trainer_close(&left->run);
    refuses &=
        trainer_open(&left->run, left->devices, TN_F32) != TN_OK && strstr(tn_last_error(), "fork");
    return refuses && trainer_open(&left->run, "auto", TN_F32) == TN_OK &&
           trainer_run(&left->run, &loss) == TN_OK;
}

static void a_gpu_context_is_refused_in_the_child(void **state)
{
    heritage left = {.devices = *state};
    tn_close(open_or_skip(left.devices, 0));
    assert_ok(trainer_open(&left.run, left.devices, TN_F32));
    assert_ok(trainer_run(&left.run, &left.expected));
    assert_in_child(is_refused, &left);
    float loss = 0;
    assert_ok(trainer_run(&left.run, &loss));
    assert_true(loss < left.expected);
    trainer_close(&left.run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cpu_context_goes_on_in_the_child),
        cmocka_unit_test(no_lock_stays_held_in_the_child),
        cmocka_unit_test_prestate(a_gpu_context_is_refused_in_the_child, "vulkan"),
        cmocka_unit_test_prestate(a_gpu_context_is_refused_in_the_child, "opencl"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
