/* Words a project's changes, for a model and for the command line. Each list has a line for an
 * item, with control characters escaped, and then counts the items that it could not show. */
#pragma once

#include "wire/project_reports.h"

/* If they do not all fit in about `budget` bytes, those with a warning are preferred. */
void changes_list(struct buffer *into, const struct changes_report *report, size_t budget);
void changes_list_warnings(struct buffer *into, const struct changes_report *report);
void changes_list_conflicts(struct buffer *into, const struct changes_report *report);

void changes_list_other_refs(struct buffer *into, const char *label,
                             const struct changes_report *report);

/* What is in the sandbox but not among the changes. */
void changes_list_omissions(struct buffer *into, const struct changes_report *report);

/* A line for each reason in a list of paths with reasons: "LABEL a, b: REASON." */
void changes_list_by_reason(struct buffer *into, const char *label, const struct reply_list *list);

void changes_describe_branch(struct buffer *into, const struct changes_report *report,
                             const char *host_path);

/* For a structured result: [{path, status, old_path, warning}], and [{path, reason}]. */
json_t *changes_to_json(const struct changes_report *report);
json_t *paths_to_json(const struct reply_list *list);
