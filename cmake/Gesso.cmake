# Helpers for the project's own CMake files.

# What differs between systems is in files named *_${GESSO_SYSTEM}.c.
if(WIN32)
  set(GESSO_SYSTEM windows)
else()
  set(GESSO_SYSTEM posix)
endif()

set(GESSO_WARNINGS -Wall -Wextra -Wconversion -Wshadow -Wvla -Wstrict-prototypes)
if(GESSO_WERROR)
  list(APPEND GESSO_WARNINGS -Werror)
endif()

# gesso_module(NAME SOURCES file... [USES module-or-library...])
# One folder of the library. libgesso takes its objects; a test links it, and what it uses, as NAME.
function(gesso_module name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:C>:${GESSO_WARNINGS}>)
  target_link_libraries(${name} PUBLIC ${ARG_USES})
endfunction()

# gesso_embed(TARGET SYMBOL FILE): packs a file into a target of this folder; see src/base/embedded.h.
function(gesso_embed target symbol file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.S)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embed.S.in ${source} @ONLY)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${file})
  target_sources(${target} PRIVATE ${source})
endfunction()

# gesso_test(NAME SOURCES file... USES module...): a cmocka program, built as tests/bin/test_NAME.
# It runs from the repository's root.
function(gesso_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_executable(test_${name} ${ARG_SOURCES})
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -Wall -Wextra)
  target_link_libraries(test_${name} PRIVATE ${ARG_USES} PkgConfig::cmocka)
  set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
endfunction()

# gesso_dependency(NAME PKG-CONFIG-NAME): a system library, as the target dep::NAME.
function(gesso_dependency name package)
  pkg_check_modules(${name} REQUIRED ${package})
  add_library(dep::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(dep::${name} INTERFACE ${${name}_INCLUDE_DIRS})
  if(GESSO_STATIC_DEPS)
    set(libraries ${${name}_STATIC_LIBRARIES})
    list(REMOVE_ITEM libraries m pthread)
    list(TRANSFORM libraries REPLACE "^(.+)$" "-l:lib\\1.a")
    target_link_directories(dep::${name} INTERFACE ${${name}_STATIC_LIBRARY_DIRS})
    target_link_libraries(dep::${name} INTERFACE ${libraries} m)
  else()
    target_link_libraries(dep::${name} INTERFACE ${${name}_LINK_LIBRARIES})
  endif()
endfunction()
