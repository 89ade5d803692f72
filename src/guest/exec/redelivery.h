/* Delivers again what a reply carried, if the client never received it.
 *
 * A reply about a job consumes things: the job's new output, output from between calls, notes, and
 * the news that variables were lost. The client may cancel the call while that reply is on its way.
 * So a copy of each recent reply is kept under the request's serial number. When the server reports
 * that number as undelivered, the copy is merged into the next reply. The report travels on the
 * same stream as later requests, so it arrives before them. Delivered replies need no
 * acknowledgement: their copies simply age out. */
#pragma once

#include "guest/exec/language.h"
#include "guest/exec/outcome.h"
#include "wire/protocol.h"

struct sent_reply {
    uint64_t serial;
    const char *job; /* NULL if no later call can ask about this job */
    json_t *reply;
    const struct buffer *chunks;
    const struct language *language;
    struct state_notice state_notice; /* from session_take_state_notice */
};

void redelivery_keep(const struct sent_reply *sent);
void redelivery_mark_undelivered(uint64_t serial);

/* Both look at the undelivered output that the next reply about this job will carry. */
size_t redelivery_size(const char *job);
bool redelivery_contains(const char *job, const char *text, size_t length);

/* Puts the undelivered output and members in front of a reply about this job. */
void redelivery_merge(const char *job, json_t *reply, struct buffer *chunks);

/* Moves undelivered output into the jobs' records. For when the sandbox stops. */
void redelivery_save_all(void);
