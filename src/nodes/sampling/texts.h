/* A text node runs the denoiser's layers that read only text, so those must have its sampler's LoRAs. */
#ifndef GESSO_NODES_SAMPLING_TEXTS_H
#define GESSO_NODES_SAMPLING_TEXTS_H

#include "workflow/workflow.h"

/* workflow_add for a sampler. A text that was given other LoRAs is added again before it, with the sampler's
 * model as its `denoiser`, and so are the conditionings between the two. */
node *texts_add_sampler(gesso_workflow *w, const node_kind *kind, const gesso_argument *arguments);

#endif
