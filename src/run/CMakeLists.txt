gesso_module(gesso_run SOURCES convert.c memory.c program.c weights.c USES gesso_plan)
