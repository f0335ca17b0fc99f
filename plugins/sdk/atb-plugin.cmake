# atb_add_plugin(NAME SOURCE...) builds libNAME.so from C or C++ sources. It uses atb's headers and
# links to nothing of atb's.
function(atb_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE atb::plugin)
  set_target_properties(${name} PROPERTIES
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(CXX IN_LIST languages)
    target_compile_features(${name} PRIVATE cxx_std_20)
  endif()
  if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
    # With one symbol exported, the plugin's copy of an inline function is never replaced by the
    # host's, which may be for another standard library or another release.
    set(exports ${CMAKE_CURRENT_BINARY_DIR}/atb-plugin.map)
    file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: atb_plugin; local: *; };\n")
    target_link_options(${name} PRIVATE -Xlinker "--version-script=${exports}")
    target_link_libraries(${name} PRIVATE m)
    # A call into libatb then fails here, and not at loading. Clang's sanitizers need the host's
    # symbols; for any other such plugin, add the link option "LINKER:-z,undefs".
    if(NOT "${CMAKE_C_FLAGS} ${CMAKE_CXX_FLAGS}" MATCHES "-fsanitize")
      target_link_options(${name} PRIVATE "LINKER:-z,defs")
    endif()
  endif()
endfunction()
