gesso_module(gesso_store
  SOURCES catalog.c extra_paths.c extras.c index.c layout.c library.c list.c local.c places.c reading.c
          store.c triggers.c weights.c
  USES gesso_base dep::yaml ${below})
target_compile_definitions(gesso_store PUBLIC _POSIX_C_SOURCE=200809L)
