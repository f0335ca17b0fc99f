find_package(benchmark REQUIRED)

foreach(program call_overhead gemm_kernels)
  add_executable(${program} ${program}.cc)
  target_link_libraries(${program} PRIVATE atb::atb atb_private benchmark::benchmark Threads::Threads)
  # These are what atb is measured against, so they get the compiler's best in every build.
  target_compile_options(${program} PRIVATE -O3)
endforeach()

add_dependencies(call_overhead example_c my_ops)
target_compile_definitions(call_overhead PRIVATE ATB_EXAMPLE_PLUGINS="${PROJECT_BINARY_DIR}/plugins")

find_library(ATB_CLBLAST_LIBRARY clblast)
find_package(OpenCL QUIET)
if(ATB_CLBLAST_LIBRARY AND OpenCL_FOUND)
  add_executable(opencl_gemm opencl_gemm.cc)
  target_link_libraries(opencl_gemm PRIVATE atb::atb atb_warnings ${ATB_CLBLAST_LIBRARY} OpenCL::OpenCL)
endif()
