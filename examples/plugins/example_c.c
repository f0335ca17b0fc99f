/* A plugin in C99: y = a + alpha * b. */
#include <atb/plugin.h>
#include <string.h>

static int32_t create(const AtbCall* call, void** state) {
  const AtbTraits traits = {sizeof(AtbTraits), .expression = "v1: a + alpha * b", .in_place = 3};
  (void)state;
  return call->host->set_traits(call, &traits);
}

static int32_t infer(const AtbCall* call) {
  const AtbTensor* a = call->inputs[0];
  const AtbTensor* b = call->inputs[1];
  if (a->rank != b->rank || memcmp(a->shape, b->shape, a->rank * sizeof(int64_t)) != 0) {
    return call->host->fail(call, ATB_ERROR_INVALID_ARGUMENT, "a and b must have the same shape");
  }
  return ATB_OK;
}

static int32_t task(const AtbCall* call, void* data, int64_t begin, int64_t end, int32_t thread) {
  const float alpha = (float)call->params[0]->number;
  const float* a = call->inputs[0]->data;
  const float* b = call->inputs[1]->data;
  float* y = call->outputs[0]->data;
  (void)data, (void)thread;
  for (int64_t i = begin; i < end; ++i) y[i] = a[i] + alpha * b[i];
  return ATB_OK;
}

static int32_t execute(const AtbCall* call) {
  return call->host->parallel_for(call, call->outputs[0]->size, 16384, task, NULL);
}

static const AtbParam kParams[] = {
    {sizeof(AtbParam), "alpha", ATB_PARAM_FLOAT, .number = 1, .doc = "The factor of b."}};
static const AtbInput kInputs[] = {{sizeof(AtbInput), "a", .data_types = ATB_BIT(ATB_TYPE_F32)},
                                   {sizeof(AtbInput), "b", .data_types = ATB_BIT(ATB_TYPE_F32)}};
static const AtbOutput kOutputs[] = {{sizeof(AtbOutput), "y"}};
static const AtbOperator kOperators[] = {
    {sizeof(AtbOperator), "example.AddScaled", .summary = "a + alpha * b", .params = kParams,
     .param_count = 1, .inputs = kInputs, .input_count = 2, .outputs = kOutputs, .output_count = 1,
     .execute = execute, .infer = infer, .create = create}};

const AtbPlugin* atb_plugin(void) {
  static const AtbPlugin kPlugin = {sizeof(AtbPlugin), ATB_PLUGIN_ABI_VERSION, kOperators, 1, NULL};
  return &kPlugin;
}
