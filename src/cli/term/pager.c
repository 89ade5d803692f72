#include "cli/term/pager.h"

#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* As with git, less quits if the text fits, shows colour, and leaves the text on the screen. */
static FILE *open_pager(void)
{
    const char *pager = getenv("GIT_PAGER") ?: getenv("PAGER");
    setenv("LESS", "FRX", false);
    if (pager && !*pager)
        return NULL;
    /* NOLINTNEXTLINE(cert-env33-c): the user's own command */
    return popen(pager ?: "command -v less >/dev/null && exec less || exec cat", "we");
}

/* A header cannot be told from a changed line by itself, as both may start with "---". */
static const char *colour_of(const char *line, bool *is_in_header)
{
    if (starts_with(line, "diff --git "))
        *is_in_header = true;
    if (starts_with(line, "@@ ")) {
        *is_in_header = false;
        return "36";
    }
    if (*is_in_header)
        return "1";
    return *line == '+' ? "32" : *line == '-' ? "31" : NULL;
}

static void show_lines(FILE *in, FILE *out, bool is_patch)
{
    bool has_colour =
        is_patch && !*(getenv("NO_COLOR") ?: "") && !streq(getenv("TERM") ?: "", "dumb");
    bool is_in_header = false, is_in_binary = false;
    auto_free char *line = NULL;
    size_t size = 0;
    for (ssize_t length; !ferror(out) && (length = getline(&line, &size, in)) > 0;) {
        is_in_binary &= !starts_with(line, "diff --git ");
        if (is_in_binary)
            continue;
        is_in_binary = is_patch && streq(line, "GIT binary patch\n");
        const char *colour = colour_of(line, &is_in_header);
        auto_buffer struct buffer text = { 0 };
        append_printable(&text, line, (size_t)length - (line[length - 1] == '\n'));
        if (colour && has_colour)
            fprintf(out, "\033[%sm%s\033[m\n", colour, buffer_text(&text));
        else
            fprintf(out, "%s\n", buffer_text(&text));
    }
}

static int copy_exactly(int file)
{
    static char chunk[64 * KIB];
    ssize_t count;
    while ((count = read(file, chunk, sizeof chunk)) > 0)
        if (write_all(STDOUT_FILENO, chunk, (size_t)count) < 0)
            return errno == EPIPE ? 0 : -1;
    return (int)count;
}

int pager_show(const char *heading, int file, bool is_patch)
{
    if (lseek(file, 0, SEEK_SET) < 0)
        return -1;
    if (!isatty(STDOUT_FILENO)) {
        fputs(heading, stderr);
        return copy_exactly(file);
    }
    FILE *in = fdopen(fcntl(file, F_DUPFD_CLOEXEC, 0), "r");
    if (!in)
        return -1;
    FILE *pager = open_pager();
    fprintf(pager ?: stdout, "%s\n", heading);
    show_lines(in, pager ?: stdout, is_patch);
    fclose(in);
    if (pager)
        pclose(pager);
    return 0;
}
