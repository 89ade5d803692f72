#include "helper/git/git_dir.h"

#include <endian.h>

#include "archive/format.h"
#include "base/memory.h"
#include "base/text.h"
#include "helper/git/history.h"
#include "helper/git/sha.h"
#include "os/fd.h"

#define HEADS "refs/heads/"
#define MAX_TEXT_FILE (16 * MIB)

struct sending {
    struct git_dir *dir;
    struct host_repo *repo;
    struct packer *packer;
    struct history history;
    bool is_whole, is_sparse;
    struct buffer config, refs, shallow;
};

static struct buffer read_text(const char *directory, const char *name)
{
    auto_free char *path = path_join(directory, name);
    struct buffer text = { 0 };
    if (read_file_at(AT_FDCWD, path, MAX_TEXT_FILE, &text) < 0)
        buffer_clear(&text);
    return text;
}

static void send_text(struct sending *sending, const char *name, const struct buffer *text)
{
    if (text->length > 0)
        pack_bytes(sending->packer, name, 0644, text->data, text->length);
}

/* The configuration */

static void append_quoted(struct buffer *into, const char *text, size_t length)
{
    buffer_puts(into, "\"");
    for (const char *at = text; at < text + length; at++) {
        if (*at == '"' || *at == '\\' || *at == '\n')
            buffer_puts(into, "\\");
        buffer_append(into, *at == '\n' ? "n" : at, 1);
    }
    buffer_puts(into, "\"");
}

static void set(struct sending *sending, const char *name, const char *value)
{
    struct buffer *config = &sending->config;
    const char *first_dot = strchr(name, '.'), *last_dot = strrchr(name, '.');
    if (!value)
        return;
    buffer_printf(config, "[%.*s", (int)(first_dot - name), name);
    if (last_dot > first_dot) {
        buffer_puts(config, " ");
        append_quoted(config, first_dot + 1, (size_t)(last_dot - first_dot - 1));
    }
    buffer_printf(config, "]\n\t%s = ", last_dot + 1);
    append_quoted(config, value, strlen(value));
    buffer_puts(config, "\n");
}

/* A user name can be a token, except over SSH. So can a query. A URL with "::" is a command. */
static char *without_credentials(const char *url)
{
    const char *scheme_end = strstr(url, "://"), *host = scheme_end ? scheme_end + 3 : url;
    const char *at_sign = strrchr(host, '@'), *command = strstr(url, "::");
    if (command && !memchr(url, '[', (size_t)(command - url)))
        return NULL;
    bool is_ssh = !scheme_end || starts_with(url, "ssh");
    const char *kept = host;
    if (at_sign && (!is_ssh || memchr(host, ':', (size_t)(at_sign - host))))
        kept = at_sign + 1;
    return xasprintf("%.*s%.*s", (int)(host - url), url, (int)strcspn(kept, "?#"), kept);
}

static int copy_setting(const git_config_entry *entry, void *payload)
{
    struct sending *sending = payload;
    const char *key = strrchr(entry->name, '.') + 1;
    if (entry->level != GIT_CONFIG_LEVEL_LOCAL || !entry->value)
        return 0;
    bool may_be_url = streq(key, "url") || streq(key, "remote");
    auto_free char *value = may_be_url ? without_credentials(entry->value) : xstrdup(entry->value);
    set(sending, entry->name, value);
    return 0;
}

static int note_promisor(const git_config_entry *entry, void *dir)
{
    ((struct git_dir *)dir)->is_partial = true;
    return 0;
}

static void send_config(struct sending *sending)
{
    static const char *const copied[] = { "user.name",      "user.email",    "core.autocrlf",
                                          "core.eol",       "core.filemode", "core.symlinks",
                                          "core.ignorecase" };
    set(sending, "core.repositoryformatversion", "0");
    set(sending, "core.bare", "false");
    for (size_t i = 0; i < ARRAY_LEN(copied); i++)
        set(sending, copied[i], host_setting(sending->repo, copied[i]));
    if (sending->is_sparse && sending->is_whole)
        set(sending, "core.sparsecheckout", "true");
    if (sending->dir->is_partial)
        set(sending, "remote.origin.promisor", "true");
    /* The sandbox lacks filters such as Git LFS, so git there would find each filtered file
     * modified if it looked. With these it trusts the sizes and times in the host's index. */
    if (sending->dir->has_filters) {
        set(sending, "core.checkstat", "minimal");
        set(sending, "core.trustctime", "false");
    }
    if (sending->is_whole)
        git_config_foreach_match(sending->repo->config,
                                 "^(remote\\..+\\.(url|fetch)|branch\\..+\\.(remote|merge)|"
                                 "submodule\\..+\\.(url|active))$",
                                 copy_setting, sending);
    send_text(sending, "config", &sending->config);
}

/* The info directory */

/* A pattern with a slash inside would mean something else in a subdirectory, and may name its
 * siblings. */
static void append_patterns(const struct sending *sending, struct buffer *into,
                            const char *directory, const char *name)
{
    auto_buffer struct buffer text = read_text(directory, name);
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        const char *slash = strchr(starts_with(line, "**/") ? line + 3 : line, '/');
        if (*line && *line != '#' && (sending->is_whole || !slash || strchr(" \t\r", slash[1])))
            buffer_printf(into, "%s\n", line);
    }
}

/* Joins a file in info/ with the files of this name in the directories above the project. */
static struct buffer inherited(const struct sending *sending, const char *info, const char *name)
{
    struct buffer text = { 0 };
    const char *prefix = sending->dir->prefix;
    append_patterns(sending, &text, sending->repo->common_dir, info);
    for (const char *end = prefix; *end; end = strchr(end, '/') + 1) {
        auto_free char *directory =
            xasprintf("%s/%.*s", sending->repo->top, (int)(end - prefix), prefix);
        append_patterns(sending, &text, directory, name);
    }
    return text;
}

static void send_info(struct sending *sending)
{
    auto_buffer struct buffer exclude = inherited(sending, "info/exclude", ".gitignore");
    auto_buffer struct buffer attributes = inherited(sending, "info/attributes", ".gitattributes");
    auto_buffer struct buffer sparse = read_text(sending->repo->git_dir, "info/sparse-checkout");
    sending->dir->has_filters |= strstr(buffer_text(&attributes), "filter=") != NULL;
    pack_directory(sending->packer, "info", 0755);
    send_text(sending, "exclude", &exclude);
    send_text(sending, "attributes", &attributes);
    if (sending->is_whole)
        send_text(sending, "sparse-checkout", &sparse);
    pack_up(sending->packer);
}

/* The index. gitformat-index(5) has the format. The host's file is not copied, because its
 * extensions refer to objects that are not sent. */

static void append_be32(struct buffer *into, uint32_t value)
{
    buffer_append(into, &(uint32_t){ htobe32(value) }, sizeof value);
}

static void append_entry(struct buffer *into, const git_index_entry *entry, const char *path,
                         uint16_t extended)
{
    size_t start = into->length, length = strlen(path);
    /* The ctime, device and inode mean nothing in the sandbox. */
    uint32_t fields[] = { 0,
                          0,
                          (uint32_t)entry->mtime.seconds,
                          entry->mtime.nanoseconds,
                          0,
                          0,
                          entry->mode,
                          entry->uid,
                          entry->gid,
                          entry->file_size };
    for (size_t i = 0; i < ARRAY_LEN(fields); i++)
        append_be32(into, fields[i]);
    buffer_append(into, &entry->id, OID_SIZE);
    uint16_t flags = (entry->flags & (GIT_INDEX_ENTRY_VALID | GIT_INDEX_ENTRY_STAGEMASK)) |
                     (extended ? GIT_INDEX_ENTRY_EXTENDED : 0) |
                     (uint16_t)MIN(length, GIT_INDEX_ENTRY_NAMEMASK);
    buffer_append(into, (uint16_t[]){ htobe16(flags), htobe16(extended) }, extended ? 4 : 2);
    buffer_append(into, path, length);
    buffer_append(into, (char[8]){ 0 }, 8 - (into->length - start) % 8);
}

static bool exists(const char *directory, const char *name)
{
    auto_free char *path = path_join(directory, name);
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static void note_filters(struct sending *sending, const char *path)
{
    if (!streq(basename(path), ".gitattributes"))
        return;
    auto_buffer struct buffer text = read_text(sending->repo->top, path);
    sending->dir->has_filters |= strstr(buffer_text(&text), "filter=") != NULL;
}

static void send_index(struct sending *sending)
{
    struct host_repo *repo = sending->repo;
    git_index *index = host_repo_index(repo);
    bool may_be_sparse = repo->index_is_from_head && exists(repo->git_dir, "info/sparse-checkout");
    auto_buffer struct buffer file = { 0 };
    uint32_t count = 0;
    buffer_append(&file, "DIRC\0\0\0\3\0\0\0\0", 12);
    for (size_t i = 0; i < git_index_entrycount(index); i++) {
        const git_index_entry *entry = git_index_get_byindex(index, i);
        if (!starts_with(entry->path, sending->dir->prefix))
            continue;
        uint16_t extended = entry->flags_extended & GIT_INDEX_ENTRY_EXTENDED_FLAGS;
        if (may_be_sparse && !exists(repo->top, entry->path))
            extended |= GIT_INDEX_ENTRY_SKIP_WORKTREE;
        sending->is_sparse |= extended & GIT_INDEX_ENTRY_SKIP_WORKTREE;
        note_filters(sending, entry->path);
        append_entry(&file, entry, entry->path + strlen(sending->dir->prefix), extended);
        history_add(&sending->history, &entry->id, GIT_OBJECT_BLOB);
        count++;
    }
    sending->is_sparse &= exists(repo->git_dir, "info/sparse-checkout");
    memcpy(file.data + 8, &(uint32_t){ htobe32(count) }, sizeof count);
    unsigned char checksum[OID_SIZE];
    sha1_of(&file, checksum);
    buffer_append(&file, checksum, sizeof checksum);

    /* git rereads the files that are not older than the index, so it keeps its time. */
    auto_free char *path = path_join(repo->git_dir, "index");
    struct stat status = { 0 };
    stat(path, &status);
    pack_file_start(sending->packer, "index", 0644,
                    (uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec);
    pack_file_add(sending->packer, file.data, file.length);
    pack_file_end(sending->packer);
}

/* Refs */

static bool add_commit(struct sending *sending, const git_oid *id)
{
    if (!history_add(&sending->history, id, GIT_OBJECT_COMMIT))
        return false;
    if (sending->history.omits_parents)
        buffer_printf(&sending->shallow, "%s\n", git_oid_tostr_s(id));
    return true;
}

static int add_ref(git_reference *given, void *payload)
{
    struct sending *sending = payload;
    auto_git(reference) *reference = given;
    const char *name = git_reference_name(reference);
    git_oid id;
    if ((starts_with(name, HEADS) || starts_with(name, "refs/remotes/") ||
         starts_with(name, "refs/tags/")) &&
        git_reference_name_to_id(&id, sending->repo->repository, name) == 0 &&
        (!sending->history.omits_parents || git_oid_equal(&id, &sending->dir->commit)) &&
        history_add(&sending->history, &id, GIT_OBJECT_ANY))
        buffer_printf(&sending->refs, "%s %s\n", git_oid_tostr_s(&id), name);
    return 0;
}

/* With these, a merge that has stopped at conflicts can be finished in the sandbox. */
static void send_merge_state(struct sending *sending)
{
    static const char *const names[] = { "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD",
                                         "MERGE_MSG" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        auto_buffer struct buffer text = read_text(sending->repo->git_dir, names[i]);
        send_text(sending, names[i], &text);
        git_oid id;
        for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
            if (strstr(names[i], "_HEAD") && git_oid_fromstr(&id, line) == 0)
                add_commit(sending, &id);
    }
}

static int add_whole_history(struct sending *sending)
{
    struct git_dir *dir = sending->dir;
    /* git fails wherever a partial clone's history lacks a file, so that history is left out. */
    sending->history.omits_parents = dir->is_partial;
    if (!dir->is_partial)
        sending->shallow = read_text(sending->repo->common_dir, "shallow");
    dir->sandbox_commit = dir->commit;
    if (!git_oid_is_zero(&dir->commit))
        add_commit(sending, &dir->commit);
    send_merge_state(sending);
    if (git_reference_foreach(sending->repo->repository, add_ref, sending) < 0)
        return fail(&sending->packer->err, ERR_UNAVAILABLE,
                    "Cannot read the branches of %.300s: %.300s.", sending->repo->top,
                    git_last_message());
    return 0;
}

static void add_subdirectory(struct sending *sending, const git_commit *head)
{
    struct git_dir *dir = sending->dir;
    auto_git(tree) *tree = NULL;
    auto_git(tree_entry) *entry = NULL;
    if (!head || git_commit_tree(&tree, head) < 0 ||
        git_tree_entry_bypath(&entry, tree, dir->prefix) < 0)
        return;
    history_add(&sending->history, git_tree_entry_id(entry), GIT_OBJECT_TREE);

    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "tree %s\n", git_oid_tostr_s(git_tree_entry_id(entry)));
    for (const char *const *role = (const char *[]){ "author", "committer", NULL }; *role; role++)
        buffer_printf(&text, "%s sandpit <> %lld +0000\n", *role, (long long)git_commit_time(head));
    buffer_printf(&text, "\n%s as of %s\n", dir->prefix, git_oid_tostr_s(&dir->commit));
    dir->sandbox_commit = history_add_new(&sending->history, "commit", &text);
    if (dir->branch)
        buffer_printf(&sending->refs, "%s " HEADS "%s\n", git_oid_tostr_s(&dir->sandbox_commit),
                      dir->branch);
}

static void send_refs(struct sending *sending)
{
    const struct git_dir *dir = sending->dir;
    auto_buffer struct buffer head = { 0 };
    if (dir->branch || git_oid_is_zero(&dir->sandbox_commit))
        buffer_printf(&head, "ref: " HEADS "%s\n", dir->branch ?: "main");
    else
        buffer_printf(&head, "%s\n", git_oid_tostr_s(&dir->sandbox_commit));
    send_text(sending, "HEAD", &head);
    send_text(sending, "packed-refs", &sending->refs);
    send_text(sending, "shallow", &sending->shallow);
    pack_directory(sending->packer, "refs", 0755);
    pack_up(sending->packer);
}

int git_dir_send(struct git_dir *dir, struct packer *packer)
{
    struct host_repo *repo = dir->repo;
    struct sending sending = { dir, repo, packer, .is_whole = !*dir->prefix };
    if (history_open(&sending.history, repo, &packer->err) < 0)
        return -1;
    auto_git(commit) *head = host_repo_head(repo);
    if (head)
        dir->commit = *git_commit_id(head);
    dir->branch = host_repo_branch(repo);
    git_config_foreach_match(repo->config, "^(remote\\..+\\.promisor|extensions\\.partialclone)$",
                             note_promisor, dir);
    sending.history.is_partial = dir->is_partial;

    pack_directory(packer, ".git", 0755);
    if (!sending.is_whole)
        add_subdirectory(&sending, head);
    else if (add_whole_history(&sending) < 0)
        return -1;
    send_refs(&sending);
    send_index(&sending);
    send_info(&sending);
    send_config(&sending);
    history_send(&sending.history, packer);
    return pack_up(packer);
}
