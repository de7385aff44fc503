gesso_module(gesso_check SOURCES cases.c check.c USES gesso_ref)
