#include "api/core/user.h"

#include "api/core/operation_private.h"
#include "base/clock.h"
#include "os/subprocess.h"

bool user_has_timeline(const struct operation *op)
{
    return *op->sandbox_id && op->manager->options.audit_level >= AUDIT_CALLS;
}

static uint64_t append_once(const struct manager *manager, const char *id, enum timeline_log log,
                            const json_t *record)
{
    __attribute__((cleanup(timeline_writer_close))) struct timeline_writer writer = { 0 };
    return timeline_append(&writer, &manager->store, id, log, record);
}

uint64_t user_add_to_timeline(struct operation *op, enum timeline_log log, const json_t *record)
{
    if (log != TIMELINE_CALLS || !op->box || !sandbox_is_live(op->box))
        return append_once(op->manager, op->sandbox_id, log, record);
    return timeline_append(sandbox_timeline(op->box), &op->manager->store, op->sandbox_id, log,
                           record);
}

/* A command line does not know the server's --audit, so it only adds to a timeline that exists. */
static void note_action(const struct manager *manager, const char *id,
                        struct sandbox_metadata *metadata, const char *sentence)
{
    auto_buffer struct buffer text = { 0 };
    append_printable_line(&text, sentence);
    redact_buffer(manager->options.redactor, &text, SEARCH_TEXT, NULL);
    metadata_add_user_action(metadata, text.data);
    json_auto_t *record = json_pack("{s:I, s:o}", "time_ms", (json_int_t)clock_ms(CLOCK_REALTIME),
                                    "user", json_from_text(text.data));
    if (manager->options.is_brief ? timeline_exists(&manager->store, id)
                                  : manager->options.audit_level >= AUDIT_CALLS)
        append_once(manager, id, TIMELINE_CALLS, record);
}

__attribute__((format(printf, 2, 0))) static void note_live_action(struct sandbox *box,
                                                                   const char *format, va_list args)
{
    auto_buffer struct buffer sentence = { 0 };
    buffer_vprintf(&sentence, format, args);
    note_action(sandbox_manager(box), sandbox_id(box), sandbox_metadata(box), sentence.data);
    sandbox_save_metadata(box);
}

void user_note_action(struct sandbox *box, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    note_live_action(box, format, args);
    va_end(args);
}

void user_note_operation(struct operation *op, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (sandbox_is_live(op->box))
        note_live_action(op->box, format, args);
    va_end(args);
}

void user_note_stored_action(struct manager *manager, struct sandbox_dir *dir, const char *sentence)
{
    note_action(manager, dir->id, dir->metadata, sentence);
}

/* The user's shell may have another PATH and another default state directory than the server. */
void user_begin_command(const struct operation *op, const char *verb, struct buffer *command)
{
    auto_free char *self = realpath("/proc/self/exe", NULL), *found = subprocess_find("sandpit");
    append_shell_word(command, !self || (found && streq(found, self)) ? "sandpit" : self);
    append_shell_word(command, verb);
    append_shell_word(command, sandbox_label(op->box));
}

void user_add_place_flags(const struct operation *op, struct buffer *command)
{
    append_shell_word(command, "--state-dir");
    append_shell_word(command, op->manager->store.path);
    if (streq(op->client->principal, LOCAL_PRINCIPAL))
        return;
    append_shell_word(command, "--principal");
    append_shell_word(command, op->client->principal);
}
