/* The functions of @name@.h, over the machine code in @name@.o. Written by stepwell. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "@name@.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "@name@_system.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

#define INTERNAL __attribute__((visibility("hidden")))
INTERNAL void *@prefix@_create(int64_t threads);
INTERNAL int32_t @prefix@_run(void *context, const void *weights, int64_t *table);
INTERNAL int64_t @prefix@_take(void *context, const void *address, int64_t most);
INTERNAL void @prefix@_destroy(void *context);

/* To the machine code, each state is one more input and one more output. */
enum { INPUTS = @input_count@, OUTPUTS = @output_count@, STATES = @state_count@, RESULTS = OUTPUTS + STATES };
enum { MOST_THREADS = 1024, MOST_ERROR_VALUES = 40, ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

static const size_t weight_bytes = @weight_bytes@u;
static const uint64_t weight_checksum = @checksum@u;

/* C has no empty arrays, so each of these has an extra item at its end. */
const stepwell_spec @name@_inputs[] = {@inputs@
    {0}};
const stepwell_spec @name@_outputs[] = {@outputs@
    {0}};
static const size_t state_offsets[] = {@state_offsets@
    0};
static const struct { int state, axis, input, input_axis; } first_sizes[] = {@first_sizes@
    {-1, 0, 0, 0}};
static const char *const cpu_features[] = {@features@
    0};
static const struct { const char *location, *message; } failures[] = {@failures@
    {0}};

typedef struct {
    void *data;
    size_t capacity;
} buffer;

struct @name@_model {
    const char *weights;
    int file, is_checked;
    struct timespec written;
    void *context;
    long threads;
    pid_t owner;
    /* Calls write to these two sets in turn, so that what one call gave can be the next one's input. */
    buffer results[2][RESULTS];
    int turn, has_run;
    stepwell_tensor state[STATES + 1];
    void *first_state[STATES + 1]; /* zeros, for state whose size the first call decides */
    int64_t table[@table_size@];
    char error[1024];
};

__attribute__((format(printf, 2, 3))) static void add_to_error(@name@_model *model, const char *format, ...) {
    size_t used = strlen(model->error);
    va_list values;
    va_start(values, format);
    vsnprintf(model->error + used, sizeof model->error - used, format, values);
    va_end(values);
}

static stepwell_status failed(@name@_model *model, stepwell_status status) {
    add_to_error(model, "%s", @name@_status_text(status));
    return status;
}

/* Each {} in a failure's message shows one of the values that the context starts with. */
static stepwell_status failed_check(@name@_model *model, int32_t number) {
    const int64_t *values = model->context;
    const char *text = failures[number - 1].message, *gap;
    add_to_error(model, "%s: ", failures[number - 1].location);
    for (int k = 0; k < MOST_ERROR_VALUES && (gap = strstr(text, "{}")); k++, text = gap + 2)
        add_to_error(model, "%.*s%lld", (int)(gap - text), text, (long long)values[k]);
    add_to_error(model, "%s", text);
    return STEPWELL_BAD_INPUT;
}

/* A mapping follows its file, so the weights are summed again whenever that has been written to. */
static stepwell_status check_weights(@name@_model *model) {
    struct stat about;
    if (fstat(model->file, &about)) return STEPWELL_UNREADABLE_WEIGHTS;
    if ((size_t)about.st_size != weight_bytes) return STEPWELL_WRONG_WEIGHTS;
    if (model->is_checked && !memcmp(&about.st_mtim, &model->written, sizeof model->written)) return STEPWELL_OK;
    const uint64_t *words = (const uint64_t *)model->weights;
    uint64_t sum = 0;
    for (size_t k = 0; k < weight_bytes / 8; k++) sum += words[k] * (2 * k + 1);
    model->written = about.st_mtim;
    model->is_checked = sum == weight_checksum;
    return model->is_checked ? STEPWELL_OK : STEPWELL_WRONG_WEIGHTS;
}

static stepwell_status map_weights(@name@_model *model, const char *path) {
    model->file = open(path, O_RDONLY | O_CLOEXEC);
    if (model->file < 0) return STEPWELL_UNREADABLE_WEIGHTS;
    const char *bytes = mmap(NULL, weight_bytes, PROT_READ, MAP_PRIVATE, model->file, 0);
    if (bytes == MAP_FAILED) return STEPWELL_UNREADABLE_WEIGHTS;
    model->weights = bytes;
    return check_weights(model);
}

/* After a fork, the context's threads do not exist and its locks may be held, so it is left behind. */
static stepwell_status own_context(@name@_model *model) {
    if (!model->context || model->owner != getpid()) {
        model->context = @prefix@_create(model->threads);
        model->owner = getpid();
    }
    return model->context ? STEPWELL_OK : STEPWELL_NO_MEMORY;
}

stepwell_status @name@_create(const char *weights_path, int threads, @name@_model **created) {
    if (created) *created = NULL;
    if (!created || !weights_path || threads < 0 || threads > MOST_THREADS) return STEPWELL_BAD_ARGUMENT;
    for (const char *const *feature = cpu_features; *feature; feature++)
        if (!cpu_has(*feature)) return STEPWELL_WRONG_CPU;
    @name@_model *model = calloc(1, sizeof *model);
    if (!model) return STEPWELL_NO_MEMORY;
    model->threads = threads ? threads : usable_cpus();
    stepwell_status status = map_weights(model, weights_path);
    if (!status) status = own_context(model);
    if (status) @name@_destroy(model);
    else *created = model;
    return status;
}

static const char *dtype_name(stepwell_dtype dtype) {
    switch (dtype) {
    case STEPWELL_BOOL: return "bool";
    case STEPWELL_INT8: return "int8";
    case STEPWELL_INT16: return "int16";
    case STEPWELL_INT32: return "int32";
    case STEPWELL_INT64: return "int64";
    case STEPWELL_UINT8: return "uint8";
    case STEPWELL_UINT16: return "uint16";
    case STEPWELL_UINT32: return "uint32";
    case STEPWELL_UINT64: return "uint64";
    case STEPWELL_FLOAT16: return "float16";
    case STEPWELL_FLOAT32: return "float32";
    case STEPWELL_FLOAT64: return "float64";
    case STEPWELL_BFLOAT16: return "bfloat16";
    }
    return "of no known dtype";
}

/* The machine code checks the sizes. */
static int is_fit(@name@_model *model, const stepwell_spec *spec, const stepwell_tensor *input) {
    if (input->dtype != spec->dtype)
        add_to_error(model, "input \"%s\" must be %s, but is %s", spec->name, dtype_name(spec->dtype),
                     dtype_name(input->dtype));
    else if (input->rank != spec->rank)
        add_to_error(model, "input \"%s\" must have rank %d, but has %d", spec->name, spec->rank, input->rank);
    else if (!input->data && stepwell_bytes(input))
        add_to_error(model, "input \"%s\" has no data", spec->name);
    else if ((uintptr_t)input->data % (spec->dtype & 15))
        add_to_error(model, "input \"%s\" is not aligned to its elements", spec->name);
    return !model->error[0];
}

static int64_t *put_input(int64_t *entry, const stepwell_tensor *input) {
    *entry++ = (int64_t)(intptr_t)input->data;
    memcpy(entry, input->shape, (size_t)input->rank * sizeof *entry);
    return entry + input->rank;
}

/* State of fixed sizes starts as the file of weights has it. The rest is zeros, and empty where it grows. */
static int start_state(@name@_model *model, int k, const stepwell_tensor *inputs) {
    const stepwell_spec *spec = &@name@_inputs[INPUTS + k];
    stepwell_tensor *state = &model->state[k];
    int is_fixed = 1;
    *state = (stepwell_tensor){model->weights + state_offsets[k], spec->dtype, spec->rank, {0}};
    for (int axis = 0; axis < spec->rank; axis++) {
        if (spec->shape[axis] < 0) is_fixed = 0;
        else state->shape[axis] = spec->shape[axis];
    }
    if (is_fixed) return 1;
    for (int n = 0; first_sizes[n].state >= 0; n++)
        if (first_sizes[n].state == k)
            state->shape[first_sizes[n].axis] = inputs[first_sizes[n].input].shape[first_sizes[n].input_axis];
    size_t bytes = spec->dtype & 15;
    for (int axis = 0; axis < spec->rank; axis++)
        if (__builtin_mul_overflow(bytes, state->shape[axis], &bytes)) return 0;
    free(model->first_state[k]);
    state->data = model->first_state[k] = calloc(bytes ? bytes : 1, 1);
    return state->data != NULL;
}

static int grow(buffer *kept, size_t bytes) {
    void *larger;
    if (posix_memalign(&larger, ALIGNMENT, bytes + 1)) return 0;
    free(kept->data);
    *kept = (buffer){larger, bytes};
    return 1;
}

/* A result that did not fit the buffer on offer was left in the context, which is asked for that memory. */
static int keep(@name@_model *model, buffer *kept, const stepwell_tensor *result) {
    size_t bytes = stepwell_bytes(result);
    if (kept->data && result->data == kept->data) return 1;
    int64_t taken = bytes ? @prefix@_take(model->context, result->data, (int64_t)(2 * bytes + HUGE_PAGE)) : 0;
    if (taken) {
        free(kept->data);
        *kept = (buffer){(void *)result->data, (size_t)taken};
        return 1;
    }
    if ((!kept->data || bytes > kept->capacity) && !grow(kept, bytes)) return 0;
    if (bytes) memcpy(kept->data, result->data, bytes);
    return 1;
}

stepwell_status @name@_run(@name@_model *model, const stepwell_tensor *inputs, stepwell_tensor *outputs) {
    if (!model) return STEPWELL_BAD_ARGUMENT;
    model->error[0] = 0;
    if ((INPUTS > 0 && !inputs) || !outputs) return failed(model, STEPWELL_BAD_ARGUMENT);
    stepwell_status status = check_weights(model);
    if (status || (status = own_context(model))) return failed(model, status);

    buffer *results = model->results[model->turn];
    int64_t *entry = model->table;
    for (int k = 0; k < INPUTS; k++) {
        if (!is_fit(model, &@name@_inputs[k], &inputs[k])) return STEPWELL_BAD_INPUT;
        entry = put_input(entry, &inputs[k]);
    }
    for (int k = 0; k < STATES; k++) {
        if (!model->has_run && !start_state(model, k, inputs)) return failed(model, STEPWELL_NO_MEMORY);
        entry = put_input(entry, &model->state[k]);
        /* State that has outgrown its other buffer gets twice the room. Without it, the call finds its own. */
        size_t bytes = stepwell_bytes(&model->state[k]);
        if (results[OUTPUTS + k].data && results[OUTPUTS + k].capacity < bytes) grow(&results[OUTPUTS + k], 2 * bytes);
    }
    int64_t *answer = entry;
    for (int k = 0; k < RESULTS; entry += 2 + @name@_outputs[k++].rank) {
        entry[0] = (int64_t)(intptr_t)results[k].data;
        entry[1] = (int64_t)results[k].capacity;
    }

    int32_t failure = @prefix@_run(model->context, model->weights, model->table);
    if ((status = check_weights(model))) return failed(model, status);
    if (failure) return failed_check(model, failure);

    stepwell_tensor found[RESULTS];
    for (int k = 0; k < RESULTS; answer += 2 + @name@_outputs[k++].rank) {
        found[k] = (stepwell_tensor){(void *)(intptr_t)answer[0], @name@_outputs[k].dtype, @name@_outputs[k].rank, {0}};
        memcpy(found[k].shape, answer + 2, (size_t)found[k].rank * sizeof *answer);
        buffer *earlier = &model->results[!model->turn][k];
        if (k >= OUTPUTS && earlier->data && found[k].data == earlier->data) {
            /* The call has appended to this state where it lay, so it needs no second buffer. */
            free(results[k].data);
            results[k] = *earlier;
            *earlier = (buffer){0};
        }
        if (!keep(model, &results[k], &found[k])) return failed(model, STEPWELL_NO_MEMORY);
        found[k].data = results[k].data;
    }
    for (int k = 0; k < OUTPUTS; k++) outputs[k] = found[k];
    for (int k = 0; k < STATES; k++) model->state[k] = found[OUTPUTS + k];
    model->turn = !model->turn;
    model->has_run = 1;
    return STEPWELL_OK;
}

void @name@_reset(@name@_model *model) {
    if (model) model->has_run = 0;
}

void @name@_destroy(@name@_model *model) {
    if (!model) return;
    if (model->context && model->owner == getpid()) @prefix@_destroy(model->context);
    if (model->weights) munmap((void *)model->weights, weight_bytes);
    if (model->file >= 0) close(model->file);
    for (int k = 0; k < RESULTS; k++) {
        free(model->results[0][k].data);
        free(model->results[1][k].data);
    }
    for (int k = 0; k < STATES; k++) free(model->first_state[k]);
    free(model);
}

const char *@name@_status_text(stepwell_status status) {
    switch (status) {
    case STEPWELL_OK: return "success";
    case STEPWELL_BAD_ARGUMENT: return "an argument is null or out of range";
    case STEPWELL_BAD_INPUT: return "the model cannot run on these inputs";
    case STEPWELL_NO_MEMORY: return "there is not enough memory";
    case STEPWELL_UNREADABLE_WEIGHTS: return "the file of weights cannot be read";
    case STEPWELL_WRONG_WEIGHTS: return "the file of weights is damaged, or belongs to another export";
    case STEPWELL_WRONG_CPU: return "the model was compiled for @target@, which this CPU cannot run";
    }
    return "there is no such status";
}

const char *@name@_error(const @name@_model *model) { return model ? model->error : ""; }
