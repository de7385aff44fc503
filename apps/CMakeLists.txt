# The programs see the library's public header and nothing else of it.

# What every program shares: options, settings, metadata and the log.
add_library(gesso_app STATIC
  common/flags.c common/help.c common/infotext.c common/job.c common/log.c common/lora.c common/metadata.c
  common/options.c common/placement.c common/pool.c common/prompt.c common/recipe.c common/settings.c
  common/util.c common/values.c)
target_include_directories(gesso_app PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(gesso_app PUBLIC _POSIX_C_SOURCE=200809L)
target_compile_options(gesso_app PUBLIC ${GESSO_WARNINGS})
target_link_libraries(gesso_app PUBLIC gesso dep::jansson m)

add_executable(gesso_cli
  cli/batch.c cli/convert.c cli/display.c cli/display_gesso.c cli/display_sd_cli.c cli/generate.c
  cli/journal.c cli/main.c cli/models.c cli/output.c cli/plan.c cli/preview.c cli/session.c cli/show_metadata.c
  cli/signals.c cli/tables.c cli/terminal.c cli/upscale.c)
target_link_libraries(gesso_cli PRIVATE gesso_app gesso_store)
set_target_properties(gesso_cli PROPERTIES OUTPUT_NAME gesso)

# The name chooses the behaviour. A hard link keeps it for a launcher that resolves symbolic ones.
set(sd_cli ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/sd-cli)
add_custom_command(TARGET gesso_cli POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_hardlink $<TARGET_FILE:gesso_cli> ${sd_cli}
  BYPRODUCTS ${sd_cli} VERBATIM)
