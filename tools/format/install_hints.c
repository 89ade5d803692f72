#include "tools/format/install_hints.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"
#include "wire/protocol.h"

#define MAX_NAME 40
#define MAX_LINE 200
#define MAX_HINTS 3
#define APT "sudo apt-get install -y "

/* Common programs that do not come from a Debian package of their own name. */
static const struct {
    const char *programs, *command;
} sources[] = {
    { " psql pg_dump ", APT "postgresql-client" },
    { " redis-cli ", APT "redis-tools" },
    { " mysql ", APT "mariadb-client" },
    { " rg ", APT "ripgrep" },
    { " convert identify ", APT "imagemagick" },
    { " ffprobe ", APT "ffmpeg" },
    { " dot ", APT "graphviz" },
    { " pdftotext pdftoppm pdfinfo ", APT "poppler-utils" },
    { " dig nslookup ", APT "dnsutils" },
    { " nc ", APT "netcat-openbsd" },
    { " ip ss ", APT "iproute2" },
    { " netstat ifconfig ", APT "net-tools" },
    { " ps free pgrep ", APT "procps" },
    { " ssh scp ", APT "openssh-client" },
    { " protoc ", APT "protobuf-compiler" },
    { " 7z ", APT "p7zip-full" },
    { " xz ", APT "xz-utils" },
    { " cc c++ ", APT "build-essential" },
    { " ninja ", APT "ninja-build" },
    { " node ", APT "nodejs" },
    { " npx ", APT "npm" },
    { " pip3 ", APT "python3-pip" },
    { " go ", APT "golang-go" },
    { " java javac ", APT "default-jdk-headless" },
    { " mvn ", APT "maven" },
    { " R Rscript ", APT "r-base-core" },
    { " tsc ", "npm install -g typescript" },
    { " yarn pnpm eslint prettier tsx vite ", "npm install -g " },
    { " pytest ruff black mypy uv poetry jupyter flask uvicorn ", "pip install " },
};

/* How bash, dash, make, env and Node say that a program is missing. `before` precedes its name, and
 * `line_has` is somewhere earlier on the line. */
static const struct message {
    const char *line_has, *before, *after;
} messages[] = {
    { "", ": ", ": command not found\n" },
    { "sh: ", ": ", ": not found\n" },
    { "make", ": ", ": No such file or directory\nmake" },
    { "env: ", "‘", "’: No such file or directory\n" },
    { "", "spawn ", " ENOENT\n" },
};

#define POSTGRESQL_NOTE                                                                           \
    "This sandbox has one user id, so manage PostgreSQL without sudo: `pg_createcluster VERSION " \
    "main` once, then `service postgresql start` and `psql postgres`."

static const struct {
    const char *symptom, *note;
} obstacles[] = {
    { "Error: Could not change user id", POSTGRESQL_NOTE },
    { "/main must not be owned by root", POSTGRESQL_NOTE },
    { "': Value too large for defined data type",
      "A file of the host's cannot be renamed or changed in place. Copy it, then remove it." },
};

static void note_missing(struct call *call, const char *name)
{
    auto_free char *word = xasprintf(" %s ", name);
    if (streq(name, "sudo")) {
        call_note(call, "sudo is in " GUEST_RUNTIME "/sbin. Keep that at the start of PATH.");
        return;
    }
    if (strstr(" apt apt-get dpkg ", word)) {
        call_note(call, "This system has no apt. Use its own package manager, or another image.");
        return;
    }
    for (size_t i = 0; i < ARRAY_LEN(sources); i++) {
        const char *command = sources[i].command;
        if (strstr(sources[i].programs, word)) {
            call_note(call, "To install %s here: %s%s", name, command,
                      command[strlen(command) - 1] == ' ' ? name : "");
            return;
        }
    }
    call_note(call, "If %s is a Debian package, install it here with: " APT "%s", name, name);
}

/* Returns the program's name in the message that ends at `end`, or NULL. The caller frees it. */
static char *name_in(const struct message *message, const char *output, const char *end)
{
    const char *start = end;
    while (start > output && end - start <= MAX_NAME &&
           (isalnum((unsigned char)start[-1]) || strchr("+-._", start[-1])))
        start--;
    size_t before = strlen(message->before), searched = MIN((size_t)(start - output), MAX_LINE);
    const char *line = (const char *)memrchr(start - searched, '\n', searched) ?: start - searched;
    if (!isalnum((unsigned char)*start) || searched < before ||
        !starts_with(start - before, message->before) ||
        !memmem(line, (size_t)(start - line), message->line_has, strlen(message->line_has)))
        return NULL;
    return xstrndup(start, (size_t)(end - start));
}

void install_hints_add(struct call *call, const char *output)
{
    json_auto_t *seen = json_object();
    for (const struct message *message = messages; message < messages + ARRAY_LEN(messages);
         message++) {
        for (const char *end = output;
             json_object_size(seen) < MAX_HINTS && (end = strstr(end, message->after)); end++) {
            auto_free char *name = name_in(message, output, end);
            if (!name || json_object_get(seen, name))
                continue;
            json_set_flag(seen, name, true);
            note_missing(call, name);
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(obstacles); i++) {
        if (strstr(output, obstacles[i].symptom)) {
            call_note(call, "%s", obstacles[i].note);
            break;
        }
    }
}
