add_executable(families_probe probe.c)
target_link_libraries(families_probe PRIVATE gesso_engine)
