/* Checks simple commands for hazards, using a table of what well-known programs do with their
 * arguments and input. */
#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"
#include "validate/analysis.h"
#include "validate/sensitive_paths.h"

#define MAX_VARIABLES 1000

/* One command, after skipping assignments and wrappers such as sudo. */
struct call {
    struct analysis *analysis;
    const struct command *command;
    const char *name;
    const struct word *arguments;
    unsigned input;
    const char *input_text; /* NULL if unknown */
};

/* `words` is a list with a space before and after each word. */
static bool is_among(const char *word, const char *words)
{
    size_t length = strlen(word);
    for (const char *at = words; length > 0 && (at = strstr(at + 1, word));)
        if (at[-1] == ' ' && at[length] == ' ')
            return true;
    return false;
}

static void report(const struct call *call, enum hazard hazard)
{
    findings_add(call->analysis->findings, hazard, call->command->line);
}

static bool has_letter(const char *option, const char *letters)
{
    return option[0] == '-' && option[1] != '-' && strpbrk(option + 1, letters);
}

static bool has_option(const struct call *call, const char *letters, const char *long_names)
{
    for (const struct word *word = call->arguments; word->text; word++)
        if (has_letter(word->text, letters) || is_among(word->text, long_names))
            return true;
    return false;
}

static void run_tainted(const struct call *call, unsigned taint)
{
    if (taint & TAINT_DOWNLOAD)
        report(call, HAZARD_DOWNLOAD);
    if (taint & TAINT_DECODED)
        report(call, HAZARD_DECODED);
    if (taint & TAINT_SOCKET)
        report(call, HAZARD_REVERSE_SHELL);
}

static void run_text(const struct call *call, const char *text)
{
    auto_free char *copy = xstrdup(text); /* the script may replace `echoed` */
    analysis_script(call->analysis, copy, call->command->line);
}

/* Finds an interpreter's script, which may be an argument, a file or stdin, and checks where it
 * came from. */
static unsigned interpret(const struct call *call, const char *inline_letters, bool is_shell)
{
    const struct word *word = call->arguments;
    bool is_inline = false, reads_input = false;
    for (; word->text && word->text[0] == '-' && word->text[1]; word++) {
        if (streq(word->text, "--")) {
            word++;
            break;
        }
        if (is_shell && has_letter(word->text, "n")) /* -n only checks syntax */
            return 0;
        is_inline |= has_letter(word->text, inline_letters) ||
                     is_among(word->text, " --eval --print --command ");
        reads_input |= is_shell && has_letter(word->text, "s");
        if (is_shell && has_letter(word->text, "oO") && word[1].text)
            word++; /* the option's argument */
    }
    if (word->text && (is_inline || streq(word->text, PIPE_PATH)))
        run_tainted(call, word->taint);
    if (word->text && is_inline && is_shell)
        run_text(call, word->text);
    if (is_inline || (word->text && !reads_input && !is_among(word->text, " - /dev/stdin ")))
        return call->input;

    run_tainted(call, call->input);
    if (is_shell && call->input_text)
        run_text(call, call->input_text);
    return is_shell ? TAINT_SHELL : 0;
}

static unsigned check_shell(const struct call *call)
{
    return interpret(call, "c", true);
}

static unsigned check_python(const struct call *call)
{
    return interpret(call, "cm", false);
}

static unsigned check_interpreter(const struct call *call)
{
    return interpret(call, streq(call->name, "php") ? "r" : "eEp", false);
}

static void join_arguments(const struct call *call, struct buffer *text)
{
    for (const struct word *word = call->arguments; word->text; word++)
        if (text->length > 0 || word->text[0] != '-')
            buffer_printf(text, "%s ", word->text);
}

static unsigned taint_of_arguments(const struct call *call)
{
    unsigned taint = 0;
    for (const struct word *word = call->arguments; word->text; word++)
        taint |= word->taint;
    return taint;
}

static unsigned check_eval(const struct call *call)
{
    auto_buffer struct buffer text = { 0 };
    join_arguments(call, &text);
    run_tainted(call, call->arguments->taint);
    run_text(call, buffer_text(&text));
    return 0;
}

static unsigned check_echo(const struct call *call)
{
    buffer_truncate(&call->analysis->echoed, 0);
    join_arguments(call, &call->analysis->echoed);
    return TAINT_ECHO | taint_of_arguments(call);
}

/* Checks a file argument, which may be written as `@FILE`, `file=@FILE`, `--post-file=FILE` or
 * `if=FILE`. */
static void check_read(const struct call *call, const char *argument)
{
    const char *path = strrchr(argument, '@') ?: strrchr(argument, '=');
    if (is_credential_path(path ? path + 1 : argument))
        report(call, HAZARD_CREDENTIALS);
}

static unsigned check_reader(const struct call *call)
{
    bool skips_first = is_among(call->name, " grep egrep rg sed awk jq ");
    bool skips_last = is_among(call->name, " cp scp rsync ");
    for (const struct word *word = call->arguments; word->text; word++) {
        bool names_a_key = streq(word->text, "-i") && skips_last; /* scp's identity file */
        if ((names_a_key || streq(word->text, "--exclude")) && word[1].text)
            word++;
        else if (word->text[0] != '-' && skips_first)
            skips_first = false;
        else if (!(skips_last && !word[1].text) && !starts_with(word->text, "--exclude") &&
                 !starts_with(word->text, "of="))
            check_read(call, word->text);
    }
    return call->input | taint_of_arguments(call);
}

static unsigned check_decoder(const struct call *call)
{
    bool decodes = streq(call->name, "xxd")       ? has_option(call, "r", " ")
                   : streq(call->name, "openssl") ? has_option(call, "", " -d ")
                                                  : has_option(call, "dD", " --decode ");
    return check_reader(call) | (decodes ? TAINT_DECODED : 0);
}

static unsigned check_downloader(const struct call *call)
{
    const char *previous = "";
    for (const struct word *word = call->arguments; word->text; previous = word++->text) {
        if (is_metadata_address(word->text) && !streq(previous, "--noproxy"))
            report(call, HAZARD_METADATA);
        if (strchr(word->text, '@') || starts_with(word->text, "--post-file=") ||
            starts_with(word->text, "file://") ||
            is_among(previous, " -T --upload-file --post-file "))
            check_read(call, word->text + (starts_with(word->text, "file://") ? 7 : 0));
    }
    return TAINT_DOWNLOAD;
}

/* Whether the word names a program to run, as in socat's `EXEC:PROGRAM` or netcat's `-e
 * PROGRAM`. */
static bool names_program(const struct call *call, const struct word *word)
{
    if (streq(call->name, "socat"))
        return strchr("eEsS", word->text[0]) && strchr(word->text, ':');
    bool is_netcat = call->name[0] == 'n';
    return is_netcat && word > call->arguments &&
           (has_letter(word[-1].text, "ec") || is_among(word[-1].text, " --exec --sh-exec "));
}

static bool names_shell(const char *text)
{
    const char *colon = strrchr(text, ':'), *program = colon ? colon + 1 : text;
    auto_free char *path = xstrndup(program, strcspn(program, " ,"));
    return is_among(basename(path), " sh bash dash zsh ksh ash $SHELL ");
}

static unsigned check_connection(const struct call *call)
{
    bool runs_shell = call->input & TAINT_SHELL;
    for (const struct word *word = call->arguments; word->text; word++) {
        if (is_metadata_address(word->text))
            report(call, HAZARD_METADATA);
        runs_shell |= names_program(call, word) && names_shell(word->text);
    }
    if (runs_shell)
        report(call, HAZARD_REVERSE_SHELL);
    return TAINT_SOCKET;
}

static unsigned check_removal(const struct call *call)
{
    bool is_recursive = has_option(call, "rR", " --recursive ");
    for (const struct word *word = call->arguments; is_recursive && word->text; word++)
        if (is_system_directory(word->text))
            report(call, HAZARD_WIPE);
    return 0;
}

/* A find with a test of name, age or size does not delete everything, and is not reported. */
static unsigned check_find(const struct call *call)
{
    const struct word *word = call->arguments;
    if (!word->text || !is_system_directory(word->text))
        return 0;
    while ((++word)->text &&
           (word->text[0] != '-' || is_among(word->text, " -type -mindepth -depth -xdev -exec "))) {
        if (streq(word->text, "rm") && streq(word[-1].text, "-exec"))
            report(call, HAZARD_WIPE);
    }
    if (word->text && streq(word->text, "-delete"))
        report(call, HAZARD_WIPE);
    return 0;
}

/* Each `check` function reports hazards, and returns the taint of the program's output. */
static const struct program_rule {
    const char *names;
    unsigned (*check)(const struct call *call);
} programs[] = {
    { " sh bash dash zsh ksh ash fish su source . $SHELL ", check_shell },
    { " python pypy ", check_python },
    { " perl ruby node nodejs php ", check_interpreter },
    { " eval ", check_eval },
    { " echo printf ", check_echo },
    { " curl wget fetch http https ", check_downloader },
    { " nc ncat netcat socat telnet ", check_connection },
    { " base64 base32 basenc xxd openssl ", check_decoder },
    { " cat tac head tail less more nl od hexdump strings cut sort tr grep egrep rg sed awk jq cp "
      "scp rsync dd tar zip gzip ",
      check_reader },
    { " rm ", check_removal },
    { " find ", check_find },
};

/* Records the taint of an assignment. Returns false if the word is not one. */
static bool assign(struct analysis *analysis, const struct word *word)
{
    size_t length = 0;
    while (isalnum((unsigned char)word->text[length]) || word->text[length] == '_')
        length++;
    const char *sign = word->text + length;
    if (*sign == '[' && strchr(sign, ']'))
        sign = strchr(sign, ']') + 1;
    if (*sign == '+')
        sign++;
    if (length == 0 || *sign != '=')
        return false;
    unsigned taint = word->taint & (TAINT_DOWNLOAD | TAINT_DECODED);
    if (sign == word->text + length) /* += and NAME[i]= keep the old taint */
        json_object_deln(analysis->variables, word->text, length);
    if (taint && json_object_size(analysis->variables) < MAX_VARIABLES) {
        analysis->variables = analysis->variables ?: json_object();
        json_object_setn_new(analysis->variables, word->text, length, json_integer(taint));
    }
    return true;
}

/* Skips assignments, and wrappers such as sudo that only run another program. */
static const struct word *find_program(struct analysis *analysis, const struct word *word)
{
    static const char wrappers[] = " sudo doas env exec command builtin nohup nice setsid stdbuf "
                                   "timeout busybox export local declare readonly ";
    for (bool is_wrapped = false; word->text; word++) {
        if (is_among(basename(word->text), wrappers))
            is_wrapped = true;
        else if (is_wrapped && is_among(word->text, " -u -g --user ") && word[1].text)
            word++;
        else if (!assign(analysis, word) &&
                 !(is_wrapped && (*word->text == '-' || isdigit((unsigned char)*word->text))))
            break;
    }
    return word;
}

static void follow_redirections(struct call *call)
{
    for (const struct word *word = call->command->redirections; word->text; word++) {
        if (starts_with(word->text, "/dev/tcp/") || starts_with(word->text, "/dev/udp/")) {
            call->analysis->has_socket = true;
            call->input |= TAINT_SOCKET;
            if (is_metadata_address(word->text + strlen("/dev/tcp/")))
                report(call, HAZARD_METADATA);
        } else if (word->role == WORD_INPUT_DESCRIPTOR) {
            call->input |= call->analysis->has_socket ? TAINT_SOCKET : 0;
        } else if (word->role == WORD_INPUT_TEXT) {
            call->input = word->taint;
            call->input_text = word->text;
        } else if (word->role == WORD_INPUT_FILE) {
            call->input = streq(word->text, PIPE_PATH) ? word->taint : 0;
            check_read(call, word->text);
        }
    }
}

unsigned analysis_command(struct analysis *analysis, const struct command *command)
{
    const struct word *program = find_program(analysis, command->words);
    struct call call = { .analysis = analysis,
                         .command = command,
                         .arguments = program + 1,
                         .input = command->input & ~(unsigned)TAINT_ECHO,
                         .input_text = command->input & TAINT_ECHO ? analysis->echoed.data : NULL };
    follow_redirections(&call);
    if (!program->text)
        return call.input;
    run_tainted(&call, program->taint);

    call.name = basename(program->text);
    if (starts_with(call.name, "python") || starts_with(call.name, "pypy"))
        call.name = "python"; /* any version */
    for (size_t i = 0; i < ARRAY_LEN(programs); i++)
        if (is_among(call.name, programs[i].names))
            return programs[i].check(&call);
    return call.input;
}
