gesso_module(gesso_lora
  SOURCES change.c compose.c file.c layers.c names.c scales.c shapes.c
  USES gesso_models dep::jansson dep::pcre2)
