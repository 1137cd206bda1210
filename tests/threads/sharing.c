/* Eight threads do at once all that the headers allow them with one context, one parameter set and
 * one graph. tools/test also runs this under ThreadSanitizer. */
#include "support/test.h"

#include <pthread.h>
#include <stdio.h>

/* Wide enough for `cpu` to wake its workers. */
enum { THREADS = 8, ROUNDS = 3, ROWS = 64, WIDTH = 384, CLASSES = 4 };

typedef struct shared {
    const char *devices;
    tn_context *context;
    tn_parameters *set;
    tn_graph *inference;
    pthread_barrier_t start;
} shared;

typedef struct worker {
    pthread_t thread;
    shared *all;
    int number;
    char weight[32], bias[32], layer[16]; /* the names of a layer that only this thread trains */
    tn_status status;
    char reason[256];
    struct {
        float answer[ROWS * CLASSES], bias[CLASSES];
    } results[ROUNDS];
} worker;

static tn_node features(tn_graph *graph)
{
    return tn_relu(tn_linear(tn_input(graph, "x", TN_F32, TN_SHAPE(ROWS, WIDTH)), "body", WIDTH));
}

/* Compiles a graph, runs it on this thread's input, and reads "y". */
static tn_status run_once(const worker *self, const tn_graph *graph, void *y, size_t bytes)
{
    float x[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++)
        x[i] = (float)((i * (self->number + 2)) % 17) / 17;
    tn_plan *plan = NULL;
    tn_status status = tn_compile(graph, NULL, &plan);
    if (status == TN_OK)
        status = tn_plan_set(plan, "x", x, sizeof x);
    for (int run = 0; run < 2 && status == TN_OK; run++)
        status = tn_plan_run(plan);
    if (status == TN_OK)
        status = tn_plan_get(plan, "y", y, bytes);
    tn_plan_free(plan);
    return status;
}

/* One step of descent on the bias of this thread's layer, above the shared body. */
static tn_status train(const worker *self)
{
    tn_graph *graph = tn_graph_new(self->all->set);
    tn_node loss = tn_mean(tn_square(tn_linear(features(graph), self->layer, CLASSES)));
    tn_node bias = tn_parameter(graph, self->bias), gradient;
    tn_gradients(loss, &bias, 1, &gradient);
    tn_assign(bias, tn_subtract(bias, gradient));
    tn_output(loss, "y");
    float value;
    tn_status status = run_once(self, graph, &value, sizeof value);
    tn_graph_free(graph);
    return status;
}

static tn_status use_a_tensor(const worker *self)
{
    tn_tensor *tensor;
    int32_t value = self->number;
    TN_TRY(tn_tensor_new(tn_context_device(self->all->context, 0), TN_I32, TN_SCALAR, &tensor));
    tn_status status = tn_tensor_write(tensor, 0, &value, sizeof value);
    if (status == TN_OK)
        status = tn_tensor_read(tensor, 0, &value, sizeof value);
    tn_tensor_free(tensor);
    return value == self->number ? status : tn_fail(TN_BAD_ARGUMENT, "the tensor has changed");
}

static tn_status do_round(worker *self, int round)
{
    tn_parameters *set = self->all->set;
    tn_context *own;
    TN_TRY(tn_open(self->all->devices, &own));
    tn_close(own);
    TN_TRY(use_a_tensor(self));
    TN_TRY(run_once(self, self->all->inference, self->results[round].answer,
                    sizeof self->results->answer));

    float weights[CLASSES * WIDTH], *bias = self->results[round].bias;
    for (int i = 0; i < CLASSES * WIDTH; i++)
        weights[i] = (float)((i + round) % 5 - 2) / 8;
    TN_TRY(tn_parameters_add(set, self->weight, TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(CLASSES, WIDTH),
                             NULL));
    TN_TRY(tn_parameters_add(set, self->bias, TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(CLASSES), NULL));
    TN_TRY(tn_parameters_write(set, self->weight, weights, sizeof weights));
    TN_TRY(tn_parameters_write(set, self->bias, weights, sizeof self->results->bias));
    TN_TRY(train(self));
    TN_TRY(tn_parameters_read(set, "head.weight", weights, sizeof weights));
    return tn_parameters_read(set, self->bias, bias, sizeof self->results->bias);
}

static void work(worker *self)
{
    snprintf(self->layer, sizeof self->layer, "own%d", self->number);
    snprintf(self->weight, sizeof self->weight, "own%d.weight", self->number);
    snprintf(self->bias, sizeof self->bias, "own%d.bias", self->number);
    for (int round = 0; round < ROUNDS && self->status == TN_OK; round++)
        self->status = do_round(self, round);
    snprintf(self->reason, sizeof self->reason, "%s", tn_last_error());
}

static void *work_with_others(void *argument)
{
    worker *self = argument;
    pthread_barrier_wait(&self->all->start);
    work(self);
    return NULL;
}

static void threads_get_what_they_would_alone(void **state)
{
    shared all = {.devices = *state, .context = open_or_skip(*state, 0)};
    all.set = tn_parameters_new(all.context);
    all.inference = tn_graph_new(all.set);
    tn_output(tn_softmax(tn_linear(features(all.inference), "head", CLASSES), 1), "y");
    pthread_barrier_init(&all.start, NULL, THREADS);
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.all = &all, .number = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work_with_others, &workers[i]),
                         0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(tn_fail(workers[i].status, "%s", workers[i].reason));
        worker alone = {.all = &all, .number = i};
        work(&alone);
        assert_ok(alone.status);
        assert_memory_equal(workers[i].results, alone.results, sizeof alone.results);
    }
    pthread_barrier_destroy(&all.start);
    tn_graph_free(all.inference);
    tn_parameters_free(all.set);
    tn_close(all.context);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(threads_get_what_they_would_alone, argc > 1 ? argv[1] : "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
