/* Links "first", which is `models.everything()`, with "second", which doubles a matrix of 24 columns. */
#define _POSIX_C_SOURCE 200809L

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "first/first.h"
#include "second/second.h"

static float x[2000][32];

int main(void) {
    first_model *first;
    second_model *second;
    assert(first_create("absent", 2, &first) == STEPWELL_UNREADABLE_WEIGHTS && !first);
    assert(first_create("second/second.weights", 2, &first) == STEPWELL_WRONG_WEIGHTS);
    assert(first_create("first/first.weights", -1, &first) == STEPWELL_BAD_ARGUMENT);
    assert(first_create("first/first.weights", 2, &first) == STEPWELL_OK);
    assert(second_create("second/second.weights", 0, &second) == STEPWELL_OK);
    assert(!strcmp(first_inputs[1].name, "place") && first_inputs[0].shape[0] == -1);
    assert(first_outputs[1].scale == 0.5 && first_outputs[1].zero_point == 3);

    int64_t place = 1, limit = 1000, rows[] = {3, 2000, 0, 2000, 5, 2000};
    stepwell_tensor y[FIRST_OUTPUT_COUNT], z, inputs[] = {
        {x, STEPWELL_FLOAT32, 2, {0, 32}}, {&place, STEPWELL_INT64, 1, {1}}, {&limit, STEPWELL_INT64, 0, {0}}};
    for (int row = 0; row < 2000; row++) x[row][0] = (float)row;
    for (int call = 0; call < 6; call++) {
        inputs[0].shape[0] = rows[call];
        assert(first_run(first, inputs, y) == STEPWELL_OK && !*first_error(first));
        assert(*(int32_t *)y[1].data == 20 && *(int64_t *)y[2].data == 1024 && *(int32_t *)y[3].data == 100 + call);
        /* An output goes to another model, and then back to the model that gave it. */
        assert(second_run(second, y, &z) == STEPWELL_OK && second_run(second, &z, &z) == STEPWELL_OK);
        assert(z.rank == 2 && z.shape[0] == rows[call] && z.shape[1] == 24);
        for (int k = 0; k < rows[call] * 24; k++) assert(((float *)z.data)[k] == 4 * (k / 24) * (k % 24 % 7 - 3));
    }

    int status = 1;
    if (!fork()) {
        assert(first_run(first, inputs, y) == STEPWELL_OK && ((float *)y[0].data)[1999 * 24] == -3 * 1999);
        first_destroy(first);
        second_destroy(second);
        _exit(0);
    }
    assert(wait(&status) > 0 && status == 0);

    place = 77;
    assert(first_run(first, inputs, y) == STEPWELL_BAD_INPUT);
    puts(first_error(first));
    place = 0, inputs[0].shape[1] = 31;
    assert(first_run(first, inputs, y) == STEPWELL_BAD_INPUT);
    puts(first_error(first));
    inputs[0].shape[1] = 32;
    assert(second_run(second, &inputs[1], &z) == STEPWELL_BAD_INPUT);
    puts(second_error(second));
    assert(first_run(first, NULL, y) == STEPWELL_BAD_ARGUMENT);

    assert(first_run(first, inputs, y) == STEPWELL_OK && *(int32_t *)y[3].data == 106);
    first_reset(first);
    assert(first_run(first, inputs, y) == STEPWELL_OK && *(int32_t *)y[3].data == 100);
    first_destroy(first);
    second_destroy(second);
    first_destroy(NULL);
    return 0;
}
