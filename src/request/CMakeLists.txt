gesso_module(gesso_request
  SOURCES detailers.c engine.c folder.c infotext.c manners.c maps.c metadata.c migrate.c options.c parse.c placement.c
          prepared.c prompt_file.c public.c recipe.c settings.c shelf.c steering.c table.c tags.c verify.c
          wildcards.c
          dialects/a1111_answers.c dialects/a1111_control.c dialects/a1111_lacks.c dialects/a1111_request.c
          dialects/a1111_detailer.c dialects/a1111_settings.c
          dialects/client.c dialects/fields.c dialects/listing.c dialects/openai.c dialects/openapi.c dialects/peer.c
          dialects/peer_flags.c dialects/pictures.c
  USES gesso_store)
