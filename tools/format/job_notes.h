/* The lines of a job's result between its status and its output. */
#pragma once

#include "api/exec.h"
#include "mcp/call.h"

/* MCP hosts cut long text, so most of these go before any note that the call has already. */
void job_notes_add(struct call *call, const struct exec_result *result);

/* For output that fitted until its masks made it longer. */
void job_notes_add_cut(struct call *call, const struct job_reply *reply);

/* Says what became of the variables, unless that is what one would expect. */
void job_notes_add_variables(struct call *call, const struct variables_report *variables,
                             bool timed_out);

/* Appends a line for each thing that validation has found in the code. */
void job_notes_explain_findings(const struct findings *findings, struct buffer *lines);
