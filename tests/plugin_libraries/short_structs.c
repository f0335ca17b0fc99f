/* A plugin built with a header whose structs all end earlier than today's. It does not include
 * today's. Each array has several elements, and garbage follows, to catch a reader that takes its
 * own sizes for the plugin's. */
#include <stddef.h>
#include <stdint.h>

typedef struct {
  size_t struct_size;
  int32_t dtype, rank;
  int64_t shape[8];
  void* data;
} Tensor;

typedef struct {
  size_t struct_size;
  const char* name;
  int32_t type, unset;
  int64_t integer;
} Param;

typedef struct {
  size_t struct_size;
  const char* name;
} Named;

typedef struct Call Call;

typedef struct {
  size_t struct_size;
  int32_t (*fail)(const Call*, int32_t, const char*);
} Host;

struct Call {
  size_t struct_size;
  const Host* host;
  void* state;
  const Param* const* params;
  size_t param_count;
  const Tensor* const* inputs;
  size_t input_count;
  Tensor* const* outputs;
};

typedef struct {
  size_t struct_size;
  const char *type, *summary, *doc;
  uint64_t devices;
  const Param* params;
  size_t param_count;
  const Named* inputs;
  size_t input_count;
  const Named* outputs;
  size_t output_count;
  int32_t (*execute)(const Call*);
} Operator;

typedef struct {
  size_t struct_size;
  uint32_t abi_version;
  const Operator* operators;
  size_t operator_count;
} Plugin;

/* y = p·a + q·b */
static int32_t combine(const Call* call) {
  const float* a = call->inputs[0]->data;
  const float* b = call->inputs[1]->data;
  float* y = call->outputs[0]->data;
  for (int64_t i = 0; i < call->inputs[0]->shape[0]; ++i) {
    y[i] = (float)call->params[0]->integer * a[i] + (float)call->params[1]->integer * b[i];
  }
  return 0;
}

static int32_t refuse(const Call* call) { return call->host->fail(call, 4, "not today"); }

#define GARBAGE {-1, -1, -1, -1, -1, -1, -1, -1}

static const struct {
  Param params[2];
  int64_t after_params[8];
  Named inputs[2];
  int64_t after_inputs[8];
  Named output;
  Operator operators[2];
  int64_t after_operators[8];
  Plugin plugin;
  int64_t after_plugin[8];
} kAll = {
    {{sizeof(Param), "p", 1, 0, 2}, {sizeof(Param), "q", 1, 0, 3}},
    GARBAGE,
    {{sizeof(Named), "a"}, {sizeof(Named), "b"}},
    GARBAGE,
    {sizeof(Named), "y"},
    {{sizeof(Operator), "old.Refuse", 0, 0, 0, 0, 0, kAll.inputs, 1, &kAll.output, 1, refuse},
     {sizeof(Operator), "old.Combine", 0, 0, 0, kAll.params, 2, kAll.inputs, 2, &kAll.output, 1,
      combine}},
    GARBAGE,
    {sizeof(Plugin), 1, kAll.operators, 2},
    GARBAGE,
};

__attribute__((visibility("default"))) const Plugin* atb_plugin(void) { return &kAll.plugin; }
