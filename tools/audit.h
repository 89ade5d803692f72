/* A call's entry in the audit log. */
#pragma once

#include "tools/table.h"

/* When the call arrives, when it is let through, if it is, and when it is answered. */
void journal_open(struct call *call);
void journal_begin(struct call *call);
void journal_end(struct call *call);

/* Adds the rules of a result's findings to an entry. */
void journal_add_findings(json_t *entry, const json_t *findings);
