file(GLOB sources CONFIGURE_DEPENDS *.c classes/*.c saved/*.c tasks/*.c)
gesso_module(gesso_comfy SOURCES ${sources} USES gesso_engine)
target_compile_definitions(gesso_comfy PRIVATE _POSIX_C_SOURCE=200809L)
