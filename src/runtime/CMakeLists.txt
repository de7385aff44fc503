gesso_module(gesso_runtime
  SOURCES checkup.c controls.c devices.c files.c folders.c inspect.c loras.c model.c options.c parts.c profile.c race.c
          results.c runtime.c variant.c
  USES gesso_check gesso_lora gesso_models gesso_run gesso_sample gesso_cpu gesso_cuda gesso_vulkan gesso_ref
       dep::jansson dep::utf8proc)
foreach(part transformer text_encoder vae control)
  gesso_embed(gesso_runtime demo_${part} ${PROJECT_SOURCE_DIR}/assets/demo/${part}.safetensors)
endforeach()
