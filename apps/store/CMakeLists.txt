add_library(gesso_store STATIC store.c)
target_link_libraries(gesso_store PUBLIC gesso_app)
