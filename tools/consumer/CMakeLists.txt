# Stands for a user's project: it builds the examples knowing only an installed atb.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(atb 0.1 REQUIRED)

file(GLOB sources ${PROJECT_SOURCE_DIR}/../../examples/*.cc)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE atb::atb)
endforeach()
