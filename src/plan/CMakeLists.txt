gesso_module(gesso_plan SOURCES limit.c order.c place.c plan.c split.c stage.c verify.c USES gesso_graph)
