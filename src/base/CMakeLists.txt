gesso_module(gesso_base
  SOURCES error.c file.c memory.c pool.c system.c
  USES Threads::Threads ${CMAKE_DL_LIBS} m)
