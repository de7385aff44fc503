add_library(engine_rig STATIC mini_model.c rig.c)
target_compile_options(engine_rig PRIVATE -Wall -Wextra)
target_link_libraries(engine_rig PUBLIC gesso_engine fake_gpu PkgConfig::cmocka)

foreach(name contract failures memory no_allocation tensors)
  gesso_test(engine_${name} SOURCES test_${name}.c USES engine_rig)
endforeach()
target_link_options(test_engine_failures PRIVATE LINKER:--wrap=file_read)
