gesso_test(cpu_device SOURCES device.c USES gesso_cpu)
gesso_test(cpu_numbers SOURCES numbers.c steady.c USES gesso_cpu)
gesso_test(cpu_reference SOURCES reference.c steady.c USES gesso_cpu kernel_cases)
