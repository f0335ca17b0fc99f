# What `cmake --install` puts down for find_package(atb). It is a component of its own, so that a
# wheel, which installs only the component "python", leaves it out.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Writes the package's CMake files into `folder`, for a prefix with this layout.
function(atb_write_package folder package_dir include_dir)
  configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/atb-config.cmake.in
    ${folder}/atb-config.cmake INSTALL_DESTINATION ${package_dir} PATH_VARS include_dir)
  # A program written for one release works with every later one.
  write_basic_package_version_file(${folder}/atb-config-version.cmake COMPATIBILITY AnyNewerVersion)
  configure_file(${PROJECT_SOURCE_DIR}/plugins/sdk/atb-plugin.cmake ${folder} COPYONLY)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/protobuf.cmake ${folder} COPYONLY)
endfunction()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/atb)
atb_write_package(${PROJECT_BINARY_DIR}/package ${package_dir} ${CMAKE_INSTALL_INCLUDEDIR})

install(TARGETS atb EXPORT atb-targets COMPONENT cpp
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/atb TYPE INCLUDE COMPONENT cpp)
install(EXPORT atb-targets NAMESPACE atb:: DESTINATION ${package_dir} COMPONENT cpp)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir} COMPONENT cpp)
