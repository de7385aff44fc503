gesso_test(plan_run SOURCES test_run.c random_graph.c USES gesso_run gesso_cpu gesso_ref fake_gpu)
gesso_test(plan_plans SOURCES test_plans.c random_graph.c USES gesso_plan)
gesso_test(plan_rounding SOURCES test_rounding.c random_graph.c USES gesso_run gesso_ref fake_gpu)
gesso_test(plan_headroom SOURCES test_headroom.c USES gesso_run gesso_ref)
