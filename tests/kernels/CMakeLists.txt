add_library(kernel_cases STATIC open.c)
target_include_directories(kernel_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kernel_cases PUBLIC gesso_check)

gesso_test(harness SOURCES test_harness.c USES kernel_cases)
