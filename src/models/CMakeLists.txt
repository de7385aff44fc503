gesso_module(gesso_models
  SOURCES anima.c autoencoder.c flux2_vae.c klein.c krea2.c latent.c model.c open.c prompt.c qwen3.c qwen_image_vae.c
    tables.c tiny_autoencoder.c
    esrgan.c
  USES gesso_graph gesso_text)
