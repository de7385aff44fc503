gesso_module(gesso_run
  SOURCES budget.c convert.c headroom.c memory.c program.c rounding.c slabs.c stream.c weights.c
  USES gesso_plan)
