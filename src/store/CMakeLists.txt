gesso_module(gesso_store SOURCES catalog.c extras.c list.c local.c places.c store.c weights.c USES gesso_base ${below})
target_compile_definitions(gesso_store PUBLIC _POSIX_C_SOURCE=200809L)
