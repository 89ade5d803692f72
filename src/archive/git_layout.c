#include "archive/git_layout.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

enum {
    HEAD = 1,
    COMMONDIR = 2,
    OBJECTS = 4,
    REFS = 8
};

static const struct {
    const char *name;
    unsigned bit;
} parts[] = {
    { "HEAD", HEAD }, { "commondir", COMMONDIR }, { "objects", OBJECTS }, { "refs", REFS }
};

/* The zero-width and directional characters that HFS+ ignores in a name. Each has three bytes. */
static bool is_ignorable(const char *text)
{
    const unsigned char *at = (const unsigned char *)text;
    if (starts_with(text, "\xe2\x80"))
        return (at[2] >= 0x8c && at[2] <= 0x8f) || (at[2] >= 0xaa && at[2] <= 0xae);
    if (starts_with(text, "\xe2\x81"))
        return at[2] >= 0xaa && at[2] <= 0xaf;
    return starts_with(text, "\ufeff");
}

/* Whether some file system treats `name` as `plain`, which is ASCII. Unicode folds the long s
 * and the dotless i to ASCII letters, and FAT and NTFS drop trailing dots and spaces. */
static bool is_alias_of(const char *name, const char *plain)
{
    for (;; plain++) {
        while (is_ignorable(name))
            name += 3;
        int wanted = tolower((unsigned char)*plain);
        if (!wanted)
            return name[strspn(name, ". ")] == '\0';
        if (tolower((unsigned char)*name) == wanted)
            name++;
        else if ((wanted == 's' && starts_with(name, "\u017f")) ||
                 (wanted == 'i' && starts_with(name, "\u0131")))
            name += 2;
        else
            return false;
    }
}

bool git_is_dot_git(const char *name)
{
    return is_alias_of(name, ".git") || is_alias_of(name, "git~1"); /* the 8.3 name */
}

/* Git accepts an executable file or a link as `objects` or `refs`, but no directory as HEAD. */
unsigned git_layout_part(const char *name, bool is_directory)
{
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        if (is_alias_of(name, parts[i].name))
            return is_directory && parts[i].bit == HEAD ? 0 : parts[i].bit;
    return 0;
}

static unsigned part_at(int dir, const char *name)
{
    struct stat status;
    if (!git_layout_part(name, false) || fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return 0;
    return git_layout_part(name, S_ISDIR(status.st_mode));
}

static unsigned parts_by_exact_name(int dir)
{
    unsigned found = 0;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++)
        found |= part_at(dir, parts[i].name);
    return found;
}

bool git_layout_is_complete(unsigned found)
{
    return found & HEAD && (found & COMMONDIR || (found & OBJECTS && found & REFS));
}

bool git_is_repository(int dir)
{
    return part_at(dir, "HEAD") && git_layout_is_complete(parts_by_exact_name(dir));
}

unsigned git_layout_parts(int dir)
{
    unsigned found = parts_by_exact_name(dir); /* works even if the directory cannot be listed */
    auto_dir DIR *listing = open_listing(dir, ".");
    for (struct dirent *entry; listing && (entry = next_entry(listing));)
        found |= part_at(dir, entry->d_name);
    return found;
}

bool git_completes_layout(int dir, const char *name, bool is_directory)
{
    unsigned part = git_layout_part(name, is_directory);
    return part && git_layout_is_complete(part | git_layout_parts(dir));
}

/* ".." is allowed only at the start, because after a component that is itself a symlink it could
 * lead anywhere. */
bool git_link_stays_inside(const char *target, unsigned depth)
{
    auto_free char *copy = xstrdup(target);
    bool descended = false;
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (streq(part, "..") ? descended || depth-- <= 1 : git_is_dot_git(part))
            return false;
        descended |= *part && !streq(part, ".") && !streq(part, "..");
    }
    return target[0] != '/' && depth > 0;
}
