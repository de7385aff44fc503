gesso_module(gesso_engine
  SOURCES canvas.c compose.c controls.c detailer.c engine.c masks.c outpaint.c passes.c pictures.c preprocess.c prompts.c
          references.c request.c tags.c upscaler.c verify.c
  USES gesso_nodes)
target_compile_definitions(gesso_engine PRIVATE GESSO_VERSION="${PROJECT_VERSION}")
