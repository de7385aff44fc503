# Builds against an installed Gesso: cmake -S examples -B paint && cmake --build paint
cmake_minimum_required(VERSION 3.21)
project(Paint LANGUAGES C)

option(STATIC "Link Gesso statically" OFF)
add_executable(paint paint.c)
if(STATIC)
  find_package(Gesso 0.1 REQUIRED COMPONENTS static)
  target_link_libraries(paint PRIVATE Gesso::static)
else()
  find_package(Gesso 0.1 REQUIRED)
  target_link_libraries(paint PRIVATE Gesso::gesso)
endif()
