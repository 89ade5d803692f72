/* The lines of a job's result between its status and its output. */
#pragma once

#include "tools/table.h"

/* Hosts cut long text, so these go before any note that the call has already. */
void job_notes_add(struct call *call, const json_t *reply);

/* For output that fitted until its masks made it longer. */
void job_notes_add_cut(struct call *call, const json_t *reply);

/* Says what became of the variables, if that is worth saying. */
void job_notes_add_state(struct call *call, const json_t *reply);

/* `entries` are those of pictures_attach. */
void job_notes_add_pictures(struct call *call, const json_t *reply, json_t *entries);
