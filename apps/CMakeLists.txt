# The programs link src/base, src/store and src/request, and use the rest of the library through gesso.h.

# What the command line and the server share: flags, the log, progress, signals and safe saving.
add_library(gesso_app STATIC
  common/comfy_folders.c common/display.c common/display_gesso.c common/display_sd_cli.c common/flags.c common/help.c common/log.c
  common/options.c common/shelter.c common/signals.c common/upscale.c common/usage.c)
target_include_directories(gesso_app PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(gesso_app PUBLIC _POSIX_C_SOURCE=200809L)
target_compile_options(gesso_app PUBLIC ${GESSO_WARNINGS})
target_link_libraries(gesso_app PUBLIC gesso_request gesso_store gesso gesso_process)

# libmicrohttpd is always a shared library: Debian's static one needs all of GnuTLS.
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd>=0.9.71)
gesso_dependency(nettle nettle)
gesso_dependency(minizip minizip)
gesso_dependency(sqlite sqlite3)
find_library(WSLAY_LIBRARY wslay REQUIRED) # Debian has neither a static one nor a file for pkg-config

# The program is a library, so that the tests can link it with a GPU that fails.
add_library(gesso_program STATIC
  cli/axes.c cli/grid.c cli/names.c cli/sheet.c
  cli/batch.c cli/convert.c cli/generate.c cli/inputs.c cli/journal.c cli/output.c cli/plan.c cli/preprocess.c cli/preview.c
  cli/session.c cli/show_metadata.c cli/tables.c cli/terminal.c cli/upscale.c cli/verify.c cli/workflow.c
  server/apis/library.c server/apis/native.c server/apis/openai.c server/apis/own.c server/apis/sdapi.c server/apis/studio.c
  server/gallery/files.c server/gallery/index.c
  server/comfy/desk.c server/comfy/editor.c server/comfy/folders.c server/comfy/history.c server/comfy/krita.c
  server/comfy/lists.c server/comfy/pictures.c server/comfy/prompts.c server/comfy/run.c
  server/http/body.c server/http/exchange.c server/http/guard.c server/http/http.c server/http/websocket.c
  server/queue/queue.c server/queue/saved.c server/queue/spool.c server/queue/task.c server/queue/worker.c
  server/serve.c server/users.c)
target_link_libraries(gesso_program PUBLIC gesso_download gesso_app PkgConfig::microhttpd dep::minizip dep::nettle dep::sqlite
  ${WSLAY_LIBRARY} $<$<PLATFORM_ID:Windows>:ws2_32>)

gesso_embed(gesso_program sheet_font ${PROJECT_SOURCE_DIR}/assets/font/glyphs.png)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/server
  server/apis/openapi.json server/page/*.html server/page/*.css server/page/*.js server/page/*.svg)
set(rows "")
foreach(name ${files})
  string(MAKE_C_IDENTIFIER embedded_${name} symbol)
  gesso_embed(gesso_program ${symbol} ${CMAKE_CURRENT_SOURCE_DIR}/server/${name})
  string(APPEND rows "EMBEDDED(${symbol}, \"${name}\")\n")
endforeach()
file(CONFIGURE OUTPUT embedded_files.h CONTENT "${rows}")
target_include_directories(gesso_program PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_executable(gesso_cli cli/main.c)
target_link_libraries(gesso_cli PRIVATE gesso_program)
set_target_properties(gesso_cli PROPERTIES OUTPUT_NAME gesso)

# The name chooses the behaviour. A hard link keeps it for a launcher that resolves symbolic ones.
foreach(name sd-cli${CMAKE_EXECUTABLE_SUFFIX} sd-server${CMAKE_EXECUTABLE_SUFFIX})
  add_custom_command(TARGET gesso_cli POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_hardlink $<TARGET_FILE:gesso_cli> ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}
    BYPRODUCTS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name} VERBATIM)
endforeach()
