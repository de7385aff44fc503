gesso_module(gesso_plan SOURCES limit.c plan.c USES gesso_graph)
