# Highway, Boost and DLPack are used as headers alone, so protobuf is the one library that libatb
# needs at run time, and that a cross build needs for its target.
find_package(Threads REQUIRED)
include(${CMAKE_CURRENT_LIST_DIR}/protobuf.cmake)
if(NOT Protobuf_FOUND OR NOT TARGET protobuf::protoc)
  message(FATAL_ERROR "atb needs protobuf 3.21 or later and its compiler "
                      "(Debian: libprotobuf-dev and protobuf-compiler).")
endif()

add_library(atb_dependencies INTERFACE)

function(atb_find_headers name header hint)
  find_path(ATB_${name}_INCLUDE_DIR ${header} NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ATB_${name}_INCLUDE_DIR)
    message(FATAL_ERROR "atb needs <${header}>: install ${hint}, or set ATB_${name}_INCLUDE_DIR.")
  endif()
  target_include_directories(atb_dependencies SYSTEM INTERFACE ${ATB_${name}_INCLUDE_DIR})
endfunction()

atb_find_headers(HIGHWAY hwy/highway.h "Highway 1.0.3 or later (Debian: libhwy-dev)")
# Boost.URL came with 1.81, so its header stands for that version.
atb_find_headers(BOOST boost/url.hpp "Boost 1.81 or later (Debian: libboost1.81-dev or libboost-dev)")
atb_find_headers(DLPACK dlpack/dlpack.h "DLPack 0.6 or later (Debian: libdlpack-dev)")

# Kernels are compiled for the targets in core/isa.h alone. Highway's assertions would abort.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(atb_dependencies INTERFACE
    "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_EMU128|HWY_SCALAR))")
else()
  target_compile_definitions(atb_dependencies INTERFACE HWY_COMPILE_ONLY_STATIC)
endif()
target_compile_definitions(atb_dependencies INTERFACE HWY_IS_DEBUG_BUILD=0)
