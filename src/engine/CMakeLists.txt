set(uses gesso_lora gesso_models gesso_run gesso_sample gesso_cpu gesso_cuda gesso_vulkan gesso_ref dep::jansson dep::utf8proc)
gesso_module(gesso_engine
  SOURCES adapters.c bench.c canvas.c devices.c engine.c explain.c graphs.c hires.c images.c job.c json.c parts.c planning.c profile.c
          reports.c request.c stages.c
          setup.c upscaler.c
  USES ${uses})
target_compile_definitions(gesso_engine PRIVATE GESSO_VERSION="${PROJECT_VERSION}")
foreach(part transformer text_encoder vae)
  gesso_embed(gesso_engine demo_${part} ${PROJECT_SOURCE_DIR}/assets/demo/${part}.safetensors)
endforeach()

# The library for programs in this build, which see the public header alone.
add_library(gesso INTERFACE)
target_include_directories(gesso INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(gesso INTERFACE $<LINK_ONLY:gesso_engine>)

# The same as libgesso.so, which exports nothing else. Debian's static libraries cannot go into one.
if(NOT GESSO_STATIC_DEPS)
  add_library(gesso_shared SHARED $<TARGET_OBJECTS:gesso_engine>)
  target_include_directories(gesso_shared INTERFACE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(gesso_shared PRIVATE ${uses})
  target_link_options(gesso_shared PRIVATE
    LINKER:--undefined=gesso_image_load,--undefined=gesso_convert
    LINKER:--undefined=gesso_image_save LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(gesso_shared PROPERTIES
    OUTPUT_NAME gesso SOVERSION 0 LINKER_LANGUAGE C LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
