cmake_minimum_required(VERSION 3.22)
project(my_ops LANGUAGES CXX)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Without local.cmake, pass -Datb_ROOT="$(atb plugin sdk)", or the prefix that atb is installed in.
include(local.cmake OPTIONAL)
find_package(atb REQUIRED COMPONENTS plugin)
atb_add_plugin(my_ops_plugin my_ops.cc)
set_target_properties(my_ops_plugin PROPERTIES OUTPUT_NAME my_ops)

find_package(Python COMPONENTS Interpreter)
if(Python_FOUND)
  enable_testing()
  set(library $<TARGET_FILE:my_ops_plugin>)
  add_test(NAME check COMMAND Python::Interpreter -m atb plugin check ${library})
  add_test(NAME values COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/test_my_ops.py ${library})
endif()
