file(GLOB networks CONFIGURE_DEPENDS autoencoders/*.c controls/*.c denoisers/*.c text/*.c upscalers/*.c vision/*.c)
gesso_module(gesso_models
  SOURCES clues.c examine.c latent.c model.c open.c tables.c time.c unread.c variants.c ${networks}
  USES gesso_graph gesso_sample gesso_text)
