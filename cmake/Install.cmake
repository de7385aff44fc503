# What `cmake --install` lays out, and the packages that CPack makes of it. The tree can be moved as a whole.
# Components: runtime, development, manual; and bundled, which only the portable archive has.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(packaging ${PROJECT_SOURCE_DIR}/packaging)
set(generated ${PROJECT_BINARY_DIR}/packaging)

# ---- Programs and libraries ----

# Unlike a RUNPATH, an RPATH also serves the libraries that a bundled library needs.
function(gesso_search_beside target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARGN}")
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endfunction()

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
if(GESSO_SHARED_PROGRAMS)
  gesso_search_beside(gesso_cli $ORIGIN/${bin_to_lib} $ORIGIN/${bin_to_lib}/gesso)
else()
  gesso_search_beside(gesso_cli $ORIGIN/${bin_to_lib}/gesso)
endif()
install(TARGETS gesso_cli COMPONENT runtime)

# Hard links, as in the build.
install(CODE "set(bin [[${CMAKE_INSTALL_BINDIR}]])" COMPONENT runtime)
install(CODE [[
  cmake_path(ABSOLUTE_PATH bin BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  foreach(name sd-cli sd-server)
    file(CREATE_LINK "$ENV{DESTDIR}${bin}/gesso" "$ENV{DESTDIR}${bin}/${name}" COPY_ON_ERROR)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${bin}/${name}")
  endforeach()]] COMPONENT runtime)

if(TARGET gesso_shared)
  gesso_search_beside(gesso_shared $ORIGIN/gesso)
  install(TARGETS gesso_shared LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
endif()
install(TARGETS gesso_static COMPONENT development)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT development)

# ---- pkg-config and find_package ----

set(static_packages jansson libpng zlib libjpeg libwebpdemux libwebpmux libexif lcms2 libpcre2-8 libutf8proc yaml-0.1)
list(JOIN static_packages " " static_packages)
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(file gesso.pc gesso-static.pc GessoConfig.cmake)
  configure_file(${packaging}/${file}.in ${generated}/${file} @ONLY)
endforeach()
write_basic_package_version_file(${generated}/GessoConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/gesso.pc ${generated}/gesso-static.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)
install(FILES ${generated}/GessoConfig.cmake ${generated}/GessoConfigVersion.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/Gesso COMPONENT development)

# ---- The manual ----

set(doc ${CMAKE_INSTALL_DATAROOTDIR}/doc/gesso)
file(READ LICENSE own_licence)
file(READ assets/tokenizers/README.md tokenizer_notice)
file(READ assets/tokenizers/LICENSE tables_licence)
file(READ assets/tokenizers/LICENSE-CLIP clip_licence)
file(READ assets/font/LICENSE font_licence)
configure_file(${packaging}/copyright.in ${generated}/copyright @ONLY)
install(FILES ${generated}/copyright DESTINATION ${doc} COMPONENT runtime)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${doc} COMPONENT manual)
install(DIRECTORY docs examples include DESTINATION ${doc} COMPONENT manual)
install(DIRECTORY assets/font assets/tokenizers DESTINATION ${doc}/assets COMPONENT manual
        PATTERN *.bin EXCLUDE PATTERN *.png EXCLUDE)
if(NOT CMAKE_CROSSCOMPILING)
  set(GESSO_ZSH_FOLDER site-functions CACHE STRING "Inside share/zsh. Debian's own packages use vendor-completions.")
  add_subdirectory(packaging)
endif()

# ---- Packages ----

install(CODE "set(lib [[${CMAKE_INSTALL_LIBDIR}]])
  set(doc [[${doc}]])
  set(program [[$<TARGET_FILE:gesso_cli>]])" COMPONENT bundled EXCLUDE_FROM_ALL)
install(SCRIPT ${packaging}/Bundle.cmake COMPONENT bundled EXCLUDE_FROM_ALL)

set(CPACK_GENERATOR DEB TXZ)
set(CPACK_PACKAGE_NAME gesso)
set(CPACK_PACKAGE_CONTACT "The Gesso project" CACHE STRING "The Maintainer field of the .deb")
set(CPACK_PACKAGE_FILE_NAME gesso-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PROJECT_CONFIG_FILE ${packaging}/Packages.cmake)
set(CPACK_STRIP_FILES ON)
include(CPack)
