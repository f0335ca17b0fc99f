# Builds alone against an installed atb, or as a part of atb's own build.
cmake_minimum_required(VERSION 3.22)
project(example_plugins LANGUAGES C CXX)
if(PROJECT_IS_TOP_LEVEL)
  find_package(atb REQUIRED COMPONENTS plugin)
endif()

atb_add_plugin(example_cpp example_cpp.cc)
atb_add_plugin(example_c example_c.c)
set_target_properties(example_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
