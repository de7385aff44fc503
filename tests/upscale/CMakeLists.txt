gesso_test(upscaler SOURCES upscaler.c ../formats/support.c USES gesso_engine)
