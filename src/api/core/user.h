/* What connects a sandbox to the person who watches it: the timeline that they read, the notices of
 * what they did, and the commands that a result offers them. */
#pragma once

#include "api/core/api.h"
#include "audit/timeline.h"

struct manager;
struct operation;
struct sandbox;

/* Whether the operation has a sandbox, and --audit allows a timeline. */
bool user_has_timeline(const struct operation *op);

/* The caller has masked the record. Returns its cursor, or 0. */
uint64_t user_add_to_timeline(struct operation *op, enum timeline_log log, const json_t *record);

/* Leaves a sentence for the model's next result, and adds it to the timeline. */
PRINTF_LIKE(2) void user_note_action(struct sandbox *box, const char *format, ...);
PRINTF_LIKE(2) void user_note_operation(struct operation *op, const char *format, ...);
void user_note_stored_action(struct manager *manager, struct sandbox_dir *dir,
                             const char *sentence);

/* A command line for the attached sandbox is "sandpit VERB SANDBOX", any operands, and then the
 * flags that say where the sandbox is. */
void user_begin_command(const struct operation *op, const char *verb, struct buffer *command);
void user_add_place_flags(const struct operation *op, struct buffer *command);
