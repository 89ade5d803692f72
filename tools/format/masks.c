#include "tools/format/masks.h"

#include <inttypes.h>

/* The event loop searches texts of up to this length. */
#define MAX_SEARCHED (4 * MIB)
#define SHOWN_KINDS "masks_shown"
#define MAX_KINDS_TEXT 100
#define NOTE_ROOM (MAX_KINDS_TEXT + 130)

size_t masks_note_room(const struct call *call)
{
    return redactor_of(call) ? NOTE_ROOM : 0;
}

static void note_masks(struct call *call, json_t *masks)
{
    auto_buffer struct buffer list = { 0 };
    const char *kind;
    json_t *count;
    json_object_foreach (masks, kind, count) {
        auto_free char *item = xasprintf("%lld %s", json_integer_value(count), kind);
        bool is_full = list.length > MAX_KINDS_TEXT;
        append_to_list(&list, is_full ? "and more" : item);
        if (is_full)
            break;
    }
    call_note(call, "Masked (--redact): %s. Files and variables keep the real values.", list.data);
    json_object_set(call->facts, "redacted", masks);
}

static bool was_shown(struct call *call, const char *kind)
{
    return json_object_get(task_of(call)->box->metadata->masks_shown, kind);
}

/* The record is saved at once, since the client remembers a mask even if this server is killed. */
static void record_shown(struct sandbox *box, json_t *masks)
{
    box->metadata->masks_shown = box->metadata->masks_shown ?: json_object();
    json_t *shown = box->metadata->masks_shown, *count;
    size_t known = json_object_size(shown);
    const char *kind;
    json_object_foreach (masks, kind, count)
        json_set_flag(shown, kind, true);
    if (json_object_size(shown) > known)
        sandbox_save_metadata(box);
}

/* Facts repeat the text, so only that is counted. */
void masks_apply(struct call *call, struct buffer *first_line, struct buffer *body)
{
    const struct task *task = task_of(call);
    const struct redactor *redactor = redactor_of(call);
    if (redactor) {
        redact_buffer(redactor, first_line, SEARCH_TEXT, task->masks);
        redact_buffer(redactor, &call->notes, SEARCH_TEXT, task->masks);
        buffer_end_line(&call->notes);
        redact_members(redactor, call->facts, SEARCH_TEXT, NULL);
    }
    if (task->masked_facts)
        json_object_update(call->facts, task->masked_facts);
    else
        redact_buffer(redactor, body, SEARCH_TEXT, task->masks);
    if (json_object_size(task->masks) == 0)
        return;
    note_masks(call, task->masks);
    if (task->box && call->sink)
        record_shown(task->box, task->masks);
}

int masks_refuse_binary(const char *kind, uint64_t offset, struct error *err)
{
    return fail(err, ERR_DENIED,
                "These bytes are not sent: at offset %" PRIu64 " they have a value that --redact "
                "hides (%s), and a mask would corrupt them. Use copy_files for the exact file, "
                "read_file with encoding utf8 for its masked text, or run_code to work on it.",
                offset, kind);
}

static bool is_known(struct call *call, const char *kind)
{
    return redactor_has_kind(redactor_of(call), kind) || was_shown(call, kind);
}

static bool find_mask(struct call *call, const struct buffer *text,
                      bool (*is_wanted)(struct call *, const char *kind), struct mask_site *site)
{
    *site = (struct mask_site){ 0 };
    while (mask_site_next(text, site))
        if (is_wanted(call, site->kind))
            return true;
    return false;
}

bool masks_are_in(struct call *call, const struct buffer *text)
{
    struct mask_site site;
    return find_mask(call, text, is_known, &site);
}

#define LITERAL_REMEDY "If you mean that very text, join it from two strings in code."
#define WRITE_REMEDY                                                                              \
    "Use edit_file on only the text before or after the mask, or copy the real value with code, " \
    "such as cp, grep or sed. " LITERAL_REMEDY

int masks_check_argument(struct call *call, const char *name, struct error *err)
{
    if (!task_of(call)->box->metadata->masks_shown)
        return 0;
    struct mask_site site;
    const json_t *given = json_object_get(call->args, name);
    const struct buffer text = { .data = (char *)json_string_value(given),
                                 .length = json_string_length(given) };
    if (!find_mask(call, &text, was_shown, &site))
        return 0;
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was run or sent: " MASK_OPENING "%s] in line %zu of %s is a mask that an "
                "earlier result showed, not the real value. Have the code read the value from its "
                "file or variable, or change a file with edit_file. " LITERAL_REMEDY,
                site.kind, 1 + count_newlines(text.data, site.start), name);
}

static int refuse_write(const char *kind, const char *cause, struct error *err)
{
    return fail(err, ERR_INVALID_ARGUMENT,
                "Nothing was written: " MASK_OPENING "%s] is a mask, and %s. " WRITE_REMEDY, kind,
                cause);
}

static void note_literal(struct call *call, const char *kind)
{
    call_note(call, MASK_OPENING "%s] is a mask, and was written as plain text.", kind);
}

int masks_check_append(struct call *call, const struct buffer *content, struct error *err)
{
    struct mask_site site;
    if (find_mask(call, content, was_shown, &site))
        return refuse_write(site.kind, "appended text cannot take the real value from anywhere",
                            err);
    if (find_mask(call, content, is_known, &site))
        note_literal(call, site.kind);
    return 0;
}

int masks_check_too_long(struct call *call, const struct buffer *text, struct error *err)
{
    struct mask_site site;
    if (!find_mask(call, text, was_shown, &site))
        return 0;
    return fail(err, ERR_LIMIT,
                "Nothing was written: " MASK_OPENING "%s] is a mask, and past 4 MiB the real value "
                "is not looked for. " WRITE_REMEDY,
                site.kind);
}

int masks_restore(struct call *call, const struct buffer *old, const struct masked_text *shown,
                  struct buffer *new, struct error *err)
{
    if (old->length > MAX_SEARCHED || new->length > MAX_SEARCHED)
        return masks_check_too_long(call, new, err);

    json_auto_t *unmatched = json_object(), *lost = json_object();
    auto_buffer struct buffer edited = buffer_take(new);
    size_t count = masked_text_restore(shown, &edited, new, unmatched);
    if (json_object_size(unmatched) > 0)
        secrets_find_lost(redactor_of(call), old, new, lost);

    const char *kind, *literal = NULL;
    json_t *ignored;
    json_object_foreach (unmatched, kind, ignored) {
        if (was_shown(call, kind) || json_object_get(lost, kind))
            return refuse_write(kind, "this file has no real value that it clearly stands for",
                                err);
        literal = is_known(call, kind) ? kind : literal;
    }
    if (literal)
        note_literal(call, literal);
    if (count > 0)
        call_note(call, "In place of %zu %s, the file keeps the real %s that it had.", count,
                  count == 1 ? "mask" : "masks", count == 1 ? "value" : "values");
    return 0;
}

struct change {
    struct call *call;
    masks_change_fn *run;
};

/* If the file cannot be read for a cause of its own, the change creates it or reports that. */
static int run_change(const struct change *change, const struct buffer *file,
                      const struct error *failure, struct error *err)
{
    if (!change->call->sink)
        return fail(err, ERR_UNAVAILABLE, "Cancelled by the client.");
    if (!failure)
        return change->run(change->call, file, err);
    if (failure->code == ERR_UNAVAILABLE)
        return fail(err, failure->code, "%s", failure->message);
    return change->run(change->call, failure->code == ERR_LIMIT ? NULL : &(struct buffer){ 0 },
                       err);
}

static void on_file_read(void *ctx, json_t *reply, const struct buffer *file,
                         const struct error *failure)
{
    auto_free struct change *change = ctx;
    struct sandbox *box = task_of(change->call)->box;
    struct error err;
    sandbox_hold(box);
    if (run_change(change, file, failure, &err) < 0)
        call_fail(change->call, &err);
    sandbox_unlock(box);
    sandbox_release(box);
}

static void on_turn(void *ctx, const struct error *err)
{
    struct change *change = ctx;
    if (err) {
        call_fail(change->call, err);
        free(change);
        return;
    }
    json_t *args = json_pack("{s:i}", "whole", (int)MAX_SEARCHED);
    task_pass_argument(change->call, args, "path");
    sandbox_request(task_of(change->call)->box,
                    &(struct request_spec){ .op = "read",
                                            .args = args,
                                            .timeout_ms = REQUEST_TIMEOUT_MS,
                                            .max_reply = MAX_SEARCHED,
                                            .done = on_file_read,
                                            .ctx = change });
}

void masks_change_file(struct call *call, masks_change_fn *change)
{
    struct change *pending = xmalloc(sizeof *pending);
    *pending = (struct change){ call, change };
    sandbox_lock(task_of(call)->box, on_turn, pending);
}
