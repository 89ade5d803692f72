/* The files of sandboxes as MCP resources, which a host can attach to a conversation. */
#pragma once

#include "tools/format/result.h"

json_t *resources_templates(void);

/* The handler of resources/list. */
void resources_list(struct call *call, const struct error *refusal);

/* Adds to the arguments the "sandbox_id" and "path" that the "uri" names. */
int resources_admit_read(struct call *call, struct error *err);
void resources_read(struct call *call);
