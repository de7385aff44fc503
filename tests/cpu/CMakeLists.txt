gesso_test(cpu_reference SOURCES reference.c USES gesso_cpu kernel_cases)
