#include "http/tokens.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/utf8.h"
#include "image/digest.h"
#include "os/fd.h"
#include "store/store.h"

#define MAX_FILE MIB
#define VERSION_LINE "# sandpit tokens 1"
#define SCHEME "Bearer "
#define SPACES " \t"
#define SHORT_TOKEN 16

struct token {
    char digest[DIGEST_SIZE], principal[STORE_MAX_NAME + 1];
};

static bool fits_in_header(const char *token)
{
    while (isgraph((unsigned char)*token))
        token++;
    return !*token;
}

/* `owners` maps each digest seen so far to its principal. Messages must not quote the line, which
 * holds a secret. */
static int parse_line(struct tokens *tokens, json_t *owners, char *line, struct error *err)
{
    char *rest;
    const char *principal = strtok_r(line, SPACES, &rest);
    if (!principal || *principal == '#')
        return 0;
    const char *token = strtok_r(NULL, SPACES, &rest), *more = strtok_r(NULL, SPACES, &rest);
    if (!token || *token == '#' || (more && *more != '#'))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "Give it two words, PRINCIPAL TOKEN, with a plain space between.");
    if (!store_name_is_valid(principal))
        return fail(err, ERR_INVALID_ARGUMENT,
                    "A principal has up to %d letters, digits, '.', '_' and '-', and starts with a "
                    "letter or digit.",
                    STORE_MAX_NAME);
    if (!fits_in_header(token) || strchr("\"'", *token))
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "Its token has quotes, or a character that is not visible ASCII. Remove those.");

    struct token entry = { 0 };
    digest_of(token, strlen(token), entry.digest);
    if (!streq(json_get_string(owners, entry.digest, principal), principal))
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "Its token already belongs to an earlier principal. Give each principal its own.");
    if (strlen(token) < SHORT_TOKEN)
        log_line("A token is short enough to guess. Make them with `openssl rand -hex 24`.");
    snprintf(entry.principal, sizeof entry.principal, "%s", principal);
    json_set_string(owners, entry.digest, principal);
    buffer_append(&tokens->entries, &entry, sizeof entry);
    return 0;
}

static size_t count_principals(json_t *owners)
{
    json_auto_t *names = json_object();
    const char *digest;
    json_t *name;
    json_object_foreach (owners, digest, name)
        json_set_flag(names, json_string_value(name), true);
    return json_object_size(names);
}

int tokens_read(struct tokens *tokens, const char *path, struct error *err)
{
    auto_buffer struct buffer bytes = { 0 }, text = { 0 };
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_all(fd, MAX_FILE, &bytes) < 0)
        return fail(
            err, ERR_INVALID_ARGUMENT,
            "Cannot read %s: %m. Give --token-file up to 1 MiB of lines of PRINCIPAL TOKEN.", path);
    if (strlen(buffer_text(&bytes)) < bytes.length)
        return fail(err, ERR_INVALID_ARGUMENT, "%s is UTF-16, or is not text. Save it as UTF-8.",
                    path);
    buffer_drop(&bytes, utf8_bom_length(bytes.data, bytes.length));
    append_with_lf(&text, buffer_text(&bytes), bytes.length);

    json_auto_t *owners = json_object();
    struct error why;
    size_t number = 1;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\r\n")); number++)
        if (parse_line(tokens, owners, line, &why) < 0)
            return fail(err, why.code, "Line %zu of %s is wrong. %.500s", number, path,
                        why.message);
    tokens->principal_count = count_principals(owners);
    return 0;
}

/* Publishes with link(), so that two servers that start together read the same complete file. */
int tokens_make_file(const char *path, const char *principal, bool for_e2b, struct error *err)
{
    if (access(path, F_OK) == 0)
        return 0;
    char secret[SECRET_SIZE], digest[DIGEST_SIZE];
    secret_generate(secret);
    digest_of(secret, strlen(secret), digest);
    auto_free char *token = for_e2b ? xasprintf("e2b_%.40s", DIGEST_HEX(digest)) : xstrdup(secret);
    auto_free char *temporary = xasprintf("%s.XXXXXX", path);
    auto_fd int fd = mkostemp(temporary, O_CLOEXEC);
    bool is_made = fd >= 0 && dprintf(fd, VERSION_LINE "\n%s %s\n", principal, token) > 0 &&
                   fsync(fd) == 0 && (link(temporary, path) == 0 || errno == EEXIST);
    int result =
        is_made ? 0
                : fail(err, ERR_UNAVAILABLE, "Cannot write %s: %m. Free some disk space.", path);
    unlink(temporary);
    return result;
}

const char *tokens_find(const struct tokens *tokens, const char *authorization)
{
    if (strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0)
        return NULL;
    const char *given = authorization + strlen(SCHEME), *found = NULL;
    given += strspn(given, SPACES);
    char digest[DIGEST_SIZE];
    digest_of(given, strcspn(given, SPACES), digest);
    const struct token *all = (const struct token *)tokens->entries.data;
    for (size_t i = 0; i < tokens->entries.length / sizeof *all; i++)
        if (CRYPTO_memcmp(all[i].digest, digest, sizeof digest) == 0)
            found = all[i].principal;
    return found;
}

bool tokens_have_principal(const struct tokens *tokens, const char *principal)
{
    const struct token *all = (const struct token *)tokens->entries.data;
    for (size_t i = 0; i < tokens->entries.length / sizeof *all; i++)
        if (streq(all[i].principal, principal))
            return true;
    return false;
}

void tokens_clear(struct tokens *tokens)
{
    buffer_clear(&tokens->entries);
    tokens->principal_count = 0;
}
