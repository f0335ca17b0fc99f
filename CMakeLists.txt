cmake_minimum_required(VERSION 3.22)
project(atb VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast tensor operators and fused graphs for inference engines")

option(ATB_BUILD_TESTS "Build the C++ tests" OFF)
option(ATB_BUILD_EXAMPLES "Build the C++ examples" OFF)
option(ATB_BUILD_BENCH "Build the C++ benchmarks" OFF)
option(ATB_BUILD_PYTHON "Build the Python extension" OFF)
option(ATB_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

if(BUILD_SHARED_LIBS AND (ATB_BUILD_TESTS OR ATB_BUILD_BENCH))
  message(FATAL_ERROR "The tests and benchmarks use symbols that a shared libatb hides. "
                      "Turn off either BUILD_SHARED_LIBS or ATB_BUILD_TESTS and ATB_BUILD_BENCH.")
endif()

# There are no C++ modules here, and scanning for them defeats ccache.
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/dependencies.cmake)
include(cmake/layers.cmake)

# In order: a layer may include only those before it.
atb_add_layer(core src/core)
atb_add_layer(kernels src/kernels)
atb_add_layer(expr src/expr)
atb_add_layer(gemm src/gemm)
atb_add_layer(runtime src/runtime)
atb_add_layer(ops ops)
atb_add_layer(graph graph)

target_compile_definitions(atb_core PRIVATE ATB_VERSION="${PROJECT_VERSION}")
atb_register_operators(atb_ops ops/infer)
atb_link_layers(atb)
add_library(atb::atb ALIAS atb)
include(cmake/install.cmake)

if(ATB_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(ATB_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(ATB_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(ATB_BUILD_PYTHON)
  add_subdirectory(python)
endif()
