gesso_module(gesso_formats
  SOURCES dtype.c dtype_encode.c
  USES gesso_base)

# Quantising gives the same bytes on every machine, and its clamps vectorise.
set_source_files_properties(dtype_encode.c PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-fno-trapping-math")
