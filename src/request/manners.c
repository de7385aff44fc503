#include "request/manners.h"

const manners manners_of_library = {
    .size = SIZE_OF_MODEL,
    .finds_models = true,
    .confines_tags = true,
    .warns_of_idle = true,
};

const manners manners_of_gesso = {
    .size = SIZE_IN_SHAPE,
    .finds_models = true,
    .warns_of_idle = true,
    .picks_in_prompts = true,
    .most_steps = 1000,
    .most_pictures = 64,
};

const manners manners_of_peer = {
    .size = SIZE_OF_PICTURE,
    .passes_over = true,
    .resizes_masked = true,
    .peer_defaults = true,
    .peer_wording = true,
    .most_steps = 100,
    .most_pictures = 8,
};
