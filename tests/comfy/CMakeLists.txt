add_executable(graph_driver graph_driver.c)
target_link_libraries(graph_driver PRIVATE gesso dep::jansson)
set_target_properties(graph_driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
