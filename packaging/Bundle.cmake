# Copies every shared library that the program needs, apart from the C library's own, into lib/gesso, with the
# licence and the source package of each. Install.cmake sets `program`, `lib` and `doc`. It needs dpkg.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${program} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so")
list(FILTER libraries EXCLUDE REGEX "/libgesso\\.so")

set(root $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
set(notices ${root}/${doc}/bundled)
file(MAKE_DIRECTORY ${root}/${lib}/gesso ${notices})
file(WRITE ${notices}/README
  "The libraries in ${lib}/gesso are unchanged copies of Debian's. Each has its own licence, in the file here that\n"
  "is named after its package. Any of them may be replaced or deleted. Their source is at these addresses.\n\n")

foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  file(REAL_PATH ${library} real)
  file(COPY_FILE ${real} ${root}/${lib}/gesso/${name})

  # dpkg may know a file of /usr/lib by its name in /lib.
  string(REGEX REPLACE "^/usr" "*" pattern ${real})
  execute_process(COMMAND dpkg-query --search ${pattern} OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^([^: ]+)(:[^: ]+)?" owner ${owner})
  set(package ${CMAKE_MATCH_1})
  execute_process(COMMAND dpkg-query --show [[--showformat=${source:Package}/${source:Version}]] ${owner}
    OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
  file(COPY_FILE /usr/share/doc/${package}/copyright ${notices}/${package})
  file(APPEND ${notices}/README "${name}\t${package}\thttps://snapshot.debian.org/package/${source}/\n")
endforeach()

# Debian's notices refer to these texts.
file(COPY /usr/share/common-licenses DESTINATION ${notices})
