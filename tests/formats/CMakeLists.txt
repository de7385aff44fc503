foreach(name checkpoint dtype file gguf image safetensors)
  gesso_test(formats_${name} SOURCES ${name}.c support.c USES gesso_formats)
endforeach()
