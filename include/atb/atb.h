// The whole public API.
#pragma once

#include "atb/context.h"
#include "atb/dlpack.h"
#include "atb/encoder.h"
#include "atb/error.h"
#include "atb/gemm.h"
#include "atb/graph.h"
#include "atb/infer_op_params.h"
#include "atb/operation.h"
#include "atb/pack_weight.h"
#include "atb/plugin_check.h"
#include "atb/plugin_operation.h"
#include "atb/registry.h"
#include "atb/tensor.h"
#include "atb/version.h"
