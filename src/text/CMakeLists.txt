gesso_module(gesso_text
  SOURCES bpe.c clip.c editing.c prompt.c prompt_comfy.c qwen.c t5.c table.c tokens.c unicode.c vocabulary.c words.c
  USES gesso_base dep::jansson dep::pcre2 dep::utf8proc)
gesso_embed(gesso_text text_clip_table ${PROJECT_SOURCE_DIR}/assets/tokenizers/clip.bin)
gesso_embed(gesso_text text_qwen_table ${PROJECT_SOURCE_DIR}/assets/tokenizers/qwen.bin)
gesso_embed(gesso_text text_t5_table ${PROJECT_SOURCE_DIR}/assets/tokenizers/t5.bin)
