# gesso pull.
option(GESSO_PULL "Build the downloader if the headers of libcurl are found" ON)

add_library(gesso_download STATIC background.c pull.c)
target_link_libraries(gesso_download PUBLIC gesso_app)

if(GESSO_PULL)
  pkg_check_modules(downloader QUIET libcurl)
endif()
if(GESSO_PULL AND downloader_FOUND)
  # Only its headers: libraries.c opens it at run time.
  target_sources(gesso_download PRIVATE cuda.c download.c fetch.c http.c hub.c libraries.c unpack.c wheels.c)
  target_include_directories(gesso_download SYSTEM PRIVATE ${downloader_INCLUDE_DIRS})
  target_compile_definitions(gesso_download PRIVATE CURL_DISABLE_TYPECHECK)
  target_link_libraries(gesso_download PRIVATE dep::nettle dep::minizip dep::zlib)
  set_source_files_properties(wheels.c PROPERTIES
    COMPILE_DEFINITIONS GESSO_CUDA_MAJOR=$<TARGET_PROPERTY:gesso_cuda,GESSO_CUDA_MAJOR>)
else()
  message(STATUS "gesso pull is left out: it needs GESSO_PULL and the headers of libcurl")
  target_sources(gesso_download PRIVATE fetch_none.c)
endif()
