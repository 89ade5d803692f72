#include "tools/format/install_hints.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"

#define MAX_NAME 40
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

static const struct {
    const char *symptom, *note;
} obstacles[] = {
    { "Error: Could not change user id",
      "This sandbox has one user id, so nothing can run as postgres. Without sudo, run "
      "`pg_createcluster VERSION main --start`, then `psql postgres`." },
    { "error setting permissions of ",
      "A sandbox with a writable mount cannot create setuid or setgid files, so it cannot install "
      "a package that has them." },
};

static void note_missing(struct call *call, const char *name)
{
    auto_free char *word = xasprintf(" %s ", name);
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

/* Finds "SHELL: NAME" before `ending`. The caller frees the name. */
static char *name_before(const char *output, const char *ending)
{
    const char *end = strstr(output, ending), *start = end;
    if (!end)
        return NULL;
    while (start > output && (isalnum((unsigned char)start[-1]) || strchr("+-._", start[-1])))
        start--;
    if (start - output < 2 || !starts_with(start - 2, ": ") || end - start > MAX_NAME ||
        !isalnum((unsigned char)*start))
        return NULL;
    return xstrndup(start, (size_t)(end - start));
}

void install_hints_add(struct call *call, const char *output)
{
    auto_free char *name = name_before(output, ": command not found\n");
    if (!name && strstr(output, "sh: "))
        name = name_before(output, ": not found\n");
    if (name)
        note_missing(call, name);
    for (size_t i = 0; i < ARRAY_LEN(obstacles); i++)
        if (strstr(output, obstacles[i].symptom))
            call_note(call, "%s", obstacles[i].note);
}
