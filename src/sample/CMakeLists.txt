gesso_module(gesso_sample
  SOURCES brownian.c enlarge.c names.c noise.c sampler.c schedule.c solver.c tuned.c
  USES gesso_base)
