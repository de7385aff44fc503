/* A1111's and Forge's requests and settings. Whatever changes the picture there is applied, or refused by
 * name. */
#ifndef GESSO_REQUEST_DIALECTS_A1111_H
#define GESSO_REQUEST_DIALECTS_A1111_H

#include "request/dialects/fields.h"

/* ---- a1111_request.c ---- */

/* Reads a request and prepares it. `stored` is the object of the options that a1111_check_options has kept.
 */
gesso_status a1111_read_request(client_request *c, bool is_img2img, const json_t *stored, gesso_error *err);

/* ---- a1111_settings.c ---- */

/* Those of POST /sdapi/v1/options with the request's override_settings over them, as {"override_settings":
 * ...}.
 */
gesso_status a1111_merge_settings(client_request *c, const json_t *stored, json_t **merged, gesso_error *err);

/* The first goes before the request's own fields, and the second after them. */
gesso_status a1111_apply_settings(client_request *c, const json_t *merged, gesso_error *err);
gesso_status a1111_apply_eta(client_request *c, const json_t *merged, gesso_error *err);

/* Tries the body of POST /sdapi/v1/options on a request that never runs, and gives those to keep for later
 * ones. The model that it names becomes the shelf's usual one. */
gesso_status a1111_check_options(client_request *c, json_t **kept, gesso_error *err);

/* ---- a1111_answers.c. Each gives NULL for want of memory. ---- */

/* The "info" of an answer. It takes the arrays of each picture's seed and parameters. */
json_t *a1111_info(const client_request *c, json_t *seeds, json_t *texts);

json_t *a1111_models(const shelf *sh);
json_t *a1111_samplers(void);
json_t *a1111_schedulers(void);
json_t *a1111_upscalers(shelf *sh, bool latent);
gesso_status a1111_loras(const shelf *sh, json_t **result, gesso_error *err);

/* ---- a1111_control.c ---- */

bool a1111_is_controlnet(const char *script);

/* It goes after the request's size and pictures. */
gesso_status a1111_read_controls(client_request *c, gesso_error *err);

/* Adds a control's file by a client's name for it. `label` is that of its field. */
gesso_status a1111_add_control_net(client_request *c, const char *label, const char *name, gesso_error *err);

gesso_status a1111_control_models(const shelf *sh, json_t **result, gesso_error *err);
json_t *a1111_control_modules(void);
gesso_status a1111_control_types(const shelf *sh, json_t **result, gesso_error *err);

/* Reads the body of POST /controlnet/detect: the pictures as `control_image`, one `control_preprocessor`, and
 * as `width` the maps' shorter side, or 0 for the pictures' own. */
gesso_status a1111_read_detection(client_request *c, gesso_error *err);

/* ---- a1111_detailer.c ---- */

bool a1111_is_detailer(const char *script);

/* It goes after the request's pictures. */
gesso_status a1111_read_detailers(client_request *c, gesso_error *err);

gesso_status a1111_detailer_models(const shelf *sh, json_t **result, gesso_error *err);

/* ---- a1111_lacks.c ---- */

/* Each refuses what Gesso lacks and would have changed the picture of a prepared request. For the second, `c`
 * may be NULL, which stands for any. */
gesso_status a1111_check_fields(const client_request *c, const json_t *body, gesso_error *err);
gesso_status a1111_check_settings(const client_request *c, const json_t *settings, gesso_error *err);

/* Whether it is one of the settings that the second checks. */
bool a1111_lacks_setting(const char *name);

/* Whether the sampler draws noise at each step, unless its eta is 0. */
bool a1111_is_ancestral(const char *sampler);

#endif
