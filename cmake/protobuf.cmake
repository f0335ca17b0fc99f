# From version 22 on, only protobuf's own CMake package knows all that it must be linked with.
# Debian ships 3.21 without one.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf 3.21 MODULE QUIET)
endif()
