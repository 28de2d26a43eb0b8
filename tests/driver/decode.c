/* Prints one output of each step of two sequences. Between the steps come calls that fail. */
#include <stdio.h>

#include "decoder.h"

int main(void) {
    decoder_model *model;
    if (decoder_create("decoder.weights", 1, &model)) return 1;
    for (int batch = 2; batch > 0; batch--) {
        decoder_reset(model);
        for (int step = 0; step < 100; step++) {
            int64_t ids[6], wrong[6] = {7, 7, 7, 7, 7, 7};
            for (int k = 0; k < 6; k++) ids[k] = step % 3;
            stepwell_tensor input = {wrong, STEPWELL_INT64, 2, {batch, 1 + step % 3}}, output;
            if (decoder_run(model, &input, &output) != STEPWELL_BAD_INPUT) return 2;
            input.data = ids;
            if (decoder_run(model, &input, &output)) return 3;
            printf("%.0f\n", ((const float *)output.data)[2 * batch - 1]);
        }
    }
    /* Other weights of the same size, written over those in use. */
    FILE *file = fopen("decoder.weights", "r+b");
    int64_t id = 0;
    stepwell_tensor input = {&id, STEPWELL_INT64, 2, {1, 1}}, output;
    if (!file || fputc(1, file) == EOF || fclose(file)) return 4;
    if (decoder_run(model, &input, &output) != STEPWELL_WRONG_WEIGHTS) return 5;
    decoder_destroy(model);
    return 0;
}
