# The library's folders, each above those before it.
foreach(folder base weights pictures text sample graph models lora plan run
               backends/ref backends/cpu backends/cuda backends/vulkan check runtime workflow nodes engine comfy)
  add_subdirectory(${folder})
endforeach()

# These use the folders below through gesso.h alone, so a program can link them beside libgesso.so.
if(NOT GESSO_SHARED_PROGRAMS)
  set(below gesso_engine)
endif()
add_subdirectory(store)
add_subdirectory(request)

# libgesso holds every module's objects, and exports the public functions alone.
get_property(modules GLOBAL PROPERTY GESSO_MODULES)
list(TRANSFORM modules REPLACE "^(.+)$" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)

# Debian's static libraries cannot go into a shared one.
if(NOT GESSO_STATIC_DEPS)
  add_library(gesso_shared SHARED ${objects})
  target_include_directories(gesso_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(gesso_shared PRIVATE ${modules})
  target_link_options(gesso_shared PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(gesso_shared PROPERTIES
    OUTPUT_NAME gesso SOVERSION 0 LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

# An archive hides a name only inside one object, so the objects are joined first.
if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  add_custom_command(OUTPUT gesso.o
    COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o gesso.o ${objects}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=gesso_* gesso.o
    DEPENDS ${modules} COMMAND_EXPAND_LISTS VERBATIM)
  add_library(gesso_static STATIC gesso.o)
  set_target_properties(gesso_static PROPERTIES
    OUTPUT_NAME gesso LINKER_LANGUAGE C ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

# The library for programs in this build.
add_library(gesso INTERFACE)
target_include_directories(gesso INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gesso INTERFACE $<LINK_ONLY:$<IF:$<BOOL:${GESSO_SHARED_PROGRAMS}>,gesso_shared,gesso_comfy>>)
