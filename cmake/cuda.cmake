# CUDA's libraries are loaded at run time, so only their headers are needed here. Without them atb
# builds all the same, and a context on "cuda" says what was missing.
option(ATB_WITH_CUDA "Support CUDA if the toolkit's headers are found" ON)

set(ATB_CUDA_OPTIONS "")
if(ATB_WITH_CUDA AND NOT CMAKE_CROSSCOMPILING)
  find_path(ATB_CUDA_INCLUDE_DIR cublasLt.h PATH_SUFFIXES include
    HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda /opt/cuda)
  if(EXISTS ${ATB_CUDA_INCLUDE_DIR}/cuda.h AND EXISTS ${ATB_CUDA_INCLUDE_DIR}/nvrtc.h)
    file(STRINGS ${ATB_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
    string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
    if(cuda_version GREATER_EQUAL 12000)
      # Unlike -isystem, this does no harm if the folder is /usr/include.
      set(ATB_CUDA_OPTIONS -DATB_CUDA -idirafter${ATB_CUDA_INCLUDE_DIR})
    endif()
  endif()
endif()
if(NOT ATB_CUDA_OPTIONS)
  message(STATUS "Building without CUDA. It needs the headers of toolkit 12 or later (ATB_CUDA_INCLUDE_DIR).")
endif()

# Lets the .cc files in this folder include the toolkit's headers, under #ifdef ATB_CUDA.
function(atb_use_cuda folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS ${ATB_CUDA_OPTIONS})
endfunction()
