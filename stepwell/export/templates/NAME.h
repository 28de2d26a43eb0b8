/* The model "@name@", compiled by stepwell for @target@.
 *
@signature@
 */
#ifndef STEPWELL_MODEL_@name@_H
#define STEPWELL_MODEL_@name@_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every exported model has the same types, so one's outputs can be another's inputs. */
#ifndef STEPWELL_TYPES
#define STEPWELL_TYPES

#define STEPWELL_MAX_RANK @most_rank@

typedef enum {
    STEPWELL_OK = 0,
    STEPWELL_BAD_ARGUMENT = 1,
    STEPWELL_BAD_INPUT = 2,
    STEPWELL_NO_MEMORY = 3,
    STEPWELL_UNREADABLE_WEIGHTS = 4,
    STEPWELL_WRONG_WEIGHTS = 5,
    STEPWELL_WRONG_CPU = 6
} stepwell_status;

/* The low four bits are the size of an element in bytes. */
typedef enum {
    STEPWELL_BOOL = 0x01,
    STEPWELL_INT8 = 0x11,
    STEPWELL_INT16 = 0x12,
    STEPWELL_INT32 = 0x14,
    STEPWELL_INT64 = 0x18,
    STEPWELL_UINT8 = 0x21,
    STEPWELL_UINT16 = 0x22,
    STEPWELL_UINT32 = 0x24,
    STEPWELL_UINT64 = 0x28,
    STEPWELL_FLOAT16 = 0x32,
    STEPWELL_FLOAT32 = 0x34,
    STEPWELL_FLOAT64 = 0x38,
    STEPWELL_BFLOAT16 = 0x42
} stepwell_dtype;

/* Dense elements in row-major order. */
typedef struct {
    const void *data;
    stepwell_dtype dtype;
    int rank;
    int64_t shape[STEPWELL_MAX_RANK];
} stepwell_tensor;

/* An input or output as the model declares it. */
typedef struct {
    const char *name;
    stepwell_dtype dtype;
    int rank;
    int64_t shape[STEPWELL_MAX_RANK]; /* -1 for a size that may differ from call to call */
    double scale;                     /* unless 0: real value = scale * (stored value - zero_point) */
    int64_t zero_point;
} stepwell_spec;

static inline size_t stepwell_bytes(const stepwell_tensor *tensor) {
    size_t bytes = (size_t)tensor->dtype & 15;
    for (int axis = 0; axis < tensor->rank; axis++) bytes *= (size_t)tensor->shape[axis];
    return bytes;
}

#endif

enum { @NAME@_INPUT_COUNT = @input_count@, @NAME@_OUTPUT_COUNT = @output_count@ };

extern const stepwell_spec @name@_inputs[], @name@_outputs[];

/* It serves one call at a time. Give each calling thread its own: they share the weights' memory. */
typedef struct @name@_model @name@_model;

/* Map the file @name@.weights. With 0 threads, the model uses the CPUs that this process may use.
 * On failure, *model is NULL. */
stepwell_status @name@_create(const char *weights_path, int threads, @name@_model **model);

/* Run on @NAME@_INPUT_COUNT inputs, and fill in @NAME@_OUTPUT_COUNT outputs. The outputs' data belongs
 * to the model. It lasts until the next call that succeeds has returned, so it may be that call's input. */
stepwell_status @name@_run(@name@_model *model, const stepwell_tensor *inputs, stepwell_tensor *outputs);

/* Put the model's state, if it has any, back to how it started. */
void @name@_reset(@name@_model *model);

/* End the model's threads and free its memory. NULL is allowed. */
void @name@_destroy(@name@_model *model);

/* What a status means. */
const char *@name@_status_text(stepwell_status status);

/* Why the last call of @name@_run failed, with the input or node at fault; empty if it did not. */
const char *@name@_error(const @name@_model *model);

#ifdef __cplusplus
}
#endif
#endif
