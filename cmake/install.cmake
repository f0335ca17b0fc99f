# What `cmake --install` puts down for find_package(atb). It is a component of its own, so that a
# wheel, which installs only the component "python", leaves it out.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/atb)
configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/atb-config.cmake.in atb-config.cmake
  INSTALL_DESTINATION ${package_dir})
# Before 1.0, a new minor version may break the API.
write_basic_package_version_file(atb-config-version.cmake COMPATIBILITY SameMinorVersion)

install(TARGETS atb EXPORT atb-targets COMPONENT cpp
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/atb TYPE INCLUDE COMPONENT cpp)
install(EXPORT atb-targets NAMESPACE atb:: DESTINATION ${package_dir} COMPONENT cpp)
install(FILES ${PROJECT_BINARY_DIR}/atb-config.cmake ${PROJECT_BINARY_DIR}/atb-config-version.cmake
  DESTINATION ${package_dir} COMPONENT cpp)
