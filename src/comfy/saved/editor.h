/* Workflows as ComfyUI's editor saves them. ComfyUI's server never sees that format: the editor turns it into
 * the API format before it sends it, and these files do the same.
 *
 * `classes` is always an /object_info document. */
#ifndef GESSO_COMFY_SAVED_EDITOR_H
#define GESSO_COMFY_SAVED_EDITOR_H

#include "base/json.h"

/* docs/comfyui.md states both. The first counts the nodes of a subgraph once for each use of it. */
enum { EDITOR_MOST_NODES = 50000, EDITOR_MOST_DEPTH = 32 };

/* ---- sheets.c: the workflow and each of its subgraphs, indexed by id ---- */

enum { EDITOR_ID_BYTES = 48 };

/* An id is a number or a string. Gives "" for anything else. */
const char *editor_id(const json_t *id, char text[EDITOR_ID_BYTES]);

/* In a subgraph, links start at the first and end at the second. */
#define EDITOR_INPUTS_ID "-10"
#define EDITOR_OUTPUTS_ID "-20"

/* Gives the sheets by the ids of their subgraphs, with the workflow's own under "". Each is an object of:
 *
 *   saved     the definition as it was saved
 *   nodes     the saved nodes, by id
 *   widgets   for each node's id, the values of its widgets by name
 *   links     by id: origin_id, origin_slot; and target_id, target (the saved input) if a node takes it
 *   outputs   for each output's number, the id of the link that feeds it
 *   setters   the SetNode of each name
 *   promoted  for each input that leads to a widget, that widget's value */
gesso_status editor_read_sheets(const json_t *workflow, const json_t *classes, json_t **sheets,
                                gesso_error *err);

/* The sheet of the subgraph that a node is a use of, or NULL. */
const json_t *editor_sheet_of(const json_t *sheets, const json_t *node);

/* A saved node's input of this name, or NULL. */
const json_t *editor_input_named(const json_t *node, const char *name);

/* ---- widgets.c ---- */

/* A node's values as they were saved: by name if they were, or else as a list. */
json_t *editor_saved_widgets(const json_t *node);

/* The values of a saved node's widgets, by name; NULL for want of memory. `class` is NULL if it is unknown.
 */
json_t *editor_read_widgets(const json_t *class, const json_t *node);

/* An input's [type, options], or NULL. `values` has the node's choices, which may bring inputs of their own.
 */
const json_t *editor_find_input(const json_t *class, const json_t *values, const char *name);

/* ---- flatten.c ---- */

/* Gives the graph in the API format. `aliases` gets what the inputs of subgraphs stand for, as
 * {"ID.INPUT": [[node, input], ...]}. Free both, after a failure too. */
gesso_status editor_flatten(const json_t *sheets, json_t **graph, json_t **aliases, gesso_error *err);

/* ---- placeholders.c ---- */

/* Picks among each {a|b} in prompts, and drops their comments. The editor leaves a text that comes through a
 * subgraph's input as it is. */
gesso_status editor_fill_prompts(json_t *graph, const json_t *classes, const json_t *aliases, uint64_t seed,
                                 gesso_error *err);

/* Fills %date:...% and %Node.input% in the names of files. */
gesso_status editor_fill_file_names(json_t *graph, gesso_error *err);

/* ---- changes.c ---- */

/* Applies one "NODE.INPUT=VALUE". `aliases` may be NULL. */
gesso_status editor_apply_change(json_t *graph, const json_t *classes, const json_t *aliases,
                                 const char *change, gesso_error *err);

#endif
