/* An example of calling the model.
 *
 *   ./example [-w WEIGHTS] [-t THREADS] [-o PREFIX] [SHAPE=FILE]...
 *
 * Each SHAPE=FILE, such as 1x3x224x224=image.bin, gives the next input as raw elements. Inputs left out are
 * zeros. With -o, the outputs are written in the same way to PREFIX0.bin, PREFIX1.bin and so on.
 */
#define _POSIX_C_SOURCE 200809L

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "@name@.h"

static void fail(const char *subject, const char *reason) {
    fprintf(stderr, "error: %s: %s\n", subject, reason);
    exit(1);
}

static void *zeros_for(const stepwell_tensor *tensor) {
    void *data = calloc(stepwell_bytes(tensor) + 1, 1);
    if (!data) fail("an input", "there is not enough memory");
    return data;
}

static stepwell_tensor made_up(const stepwell_spec *spec) {
    stepwell_tensor tensor = {NULL, spec->dtype, spec->rank, {0}};
    /* A size that the model leaves open is 1 if it looks like the batch; most models take 64 for the rest. */
    for (int axis = 0; axis < spec->rank; axis++)
        tensor.shape[axis] = spec->shape[axis] >= 0 ? spec->shape[axis] : axis ? 64 : 1;
    tensor.data = zeros_for(&tensor);
    return tensor;
}

static stepwell_tensor from_file(const stepwell_spec *spec, char *argument) {
    stepwell_tensor tensor = {NULL, spec->dtype, 0, {0}};
    char *rest = argument;
    while (*rest >= '0' && *rest <= '9' && tensor.rank < STEPWELL_MAX_RANK) {
        tensor.shape[tensor.rank++] = strtoll(rest, &rest, 10);
        rest += *rest == 'x';
    }
    if (*rest++ != '=') fail(argument, "it is not like 1x3x224x224=image.bin");
    void *data = zeros_for(&tensor);
    FILE *file = fopen(rest, "rb");
    if (!file) fail(rest, "it cannot be read");
    if (fread(data, 1, stepwell_bytes(&tensor) + 1, file) != stepwell_bytes(&tensor))
        fail(rest, "its size does not fit its shape");
    fclose(file);
    tensor.data = data;
    return tensor;
}

static void to_file(const stepwell_tensor *tensor, const char *prefix, int number) {
    char path[4096];
    snprintf(path, sizeof path, "%s%d.bin", prefix, number);
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(tensor->data, 1, stepwell_bytes(tensor), file) != stepwell_bytes(tensor) || fclose(file))
        fail(path, "it cannot be written");
}

static void show(const stepwell_tensor *tensor, int number) {
    printf("output %d: [", number);
    for (int axis = 0; axis < tensor->rank; axis++) printf(axis ? ", %lld" : "%lld", (long long)tensor->shape[axis]);
    printf("]");
    for (size_t k = 0; tensor->dtype == STEPWELL_FLOAT32 && k < 4 && k < stepwell_bytes(tensor) / 4; k++)
        printf(" %g", ((const float *)tensor->data)[k]);
    printf("\n");
}

int main(int argc, char **argv) {
    const char *weights = "@name@.weights", *prefix = NULL;
    int threads = 0;
    for (int option; (option = getopt(argc, argv, "w:t:o:")) != -1;) {
        if (option == 'w') weights = optarg;
        else if (option == 't') threads = atoi(optarg);
        else if (option == 'o') prefix = optarg;
        else return 2;
    }
    if (argc - optind > @NAME@_INPUT_COUNT) fail(argv[argc - 1], "the model has fewer inputs");

    stepwell_tensor inputs[@NAME@_INPUT_COUNT + 1] = {{0}}, outputs[@NAME@_OUTPUT_COUNT];
    for (int k = 0; k < @NAME@_INPUT_COUNT; k++)
        inputs[k] = optind + k < argc ? from_file(&@name@_inputs[k], argv[optind + k]) : made_up(&@name@_inputs[k]);

    @name@_model *model;
    stepwell_status status = @name@_create(weights, threads, &model);
    if (status != STEPWELL_OK) fail(weights, @name@_status_text(status));

    status = @name@_run(model, inputs, outputs);
    if (status != STEPWELL_OK) fail(@name@_status_text(status), @name@_error(model));

    for (int k = 0; k < @NAME@_OUTPUT_COUNT; k++) {
        show(&outputs[k], k);
        if (prefix) to_file(&outputs[k], prefix, k);
    }
    @name@_destroy(model);
    for (int k = 0; k < @NAME@_INPUT_COUNT; k++) free((void *)inputs[k].data);
    return 0;
}
