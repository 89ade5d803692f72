#include <unistd.h>

#include "cli/commands/commands.h"
#include "cli/commands/console.h"

/* As for create_sandbox, a name that nobody has makes a new one. */
static struct sandbox *open_named(struct client *client, const struct settings *settings,
                                  struct error *err)
{
    const char *name = settings->operand;
    struct sandbox *box = client_resume(client, name, true, err);
    if (box || err->code != ERR_NOT_FOUND)
        return box;
    if (id_is_valid(name, SANDBOX_ID_PREFIX)) {
        error_set(err, ERR_NOT_FOUND,
                  "There is no sandbox %s. `sandpit ls` lists them; another's needs --principal.",
                  name);
        return NULL;
    }
    log_line("There was no sandbox '%s', so this one is new. `sandpit ls` lists the others.", name);
    auto_metadata struct sandbox_metadata *named = metadata_new();
    metadata_set(&named->name, name);
    return client_create(client, named, err);
}

static bool is_plain_word(const char *text)
{
    return text && store_name_is_valid(text);
}

int command_shell(const struct settings *settings)
{
    const char *name = settings->operand, *principal = settings->query.principal;
    if ((name && !is_plain_word(name)) || (principal && !is_plain_word(principal))) {
        log_line("A name has up to %d letters, digits, '.', '_' and '-'. `sandpit ls` lists those "
                 "in use.",
                 STORE_MAX_NAME);
        return EXIT_USAGE;
    }
    bool on_terminal = isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
    const char *kind = is_plain_word(getenv("TERM")) ? getenv("TERM") : "xterm";
    auto_free char *code =
        on_terminal ? xasprintf("TERM=%s PS1='%s:\\w\\$ ' exec bash -i", kind, name ?: "sandpit")
                    : xstrdup("exec bash");
    if (on_terminal && !name)
        log_line("This sandbox is deleted when the shell ends. One with a NAME is kept.");
    return console_run(&(struct console_plan){
        .command = "shell",
        .settings = settings,
        .job = { .language = "bash", .code = code, .code_length = strlen(code) },
        .on_terminal = on_terminal,
        .open = name ? open_named : NULL });
}
