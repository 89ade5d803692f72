#include "helper/git/clone.h"

#include "base/memory.h"
#include "base/text.h"
#include "helper/git/network.h"
#include "helper/git/scratch_repo.h"
#include "os/fd.h"
#include "wire/helper_control.h"

#define MAX_REPOSITORIES 200
#define MAX_SUBMODULE_DEPTH 8
#define MAX_SKIPS_NAMED 10
#define MAX_LFS_POINTER 1024 /* from the Git LFS specification */

/* One repository whose files are being sent. */
struct checkout {
    struct clone *clone;
    struct scratch_repo repo;
    bool has_attributes;
    git_config *submodules;        /* its .gitmodules, or NULL */
    struct buffer path;            /* of the current entry */
    const struct checkout *parent; /* NULL unless this is a submodule */
};

static int send_repository(struct checkout *checkout, const char *name);

static void checkout_clear(struct checkout *checkout)
{
    git_config_free(checkout->submodules);
    scratch_repo_clear(&checkout->repo);
    buffer_clear(&checkout->path);
    free((char *)checkout->repo.directory);
}
#define auto_checkout __attribute__((cleanup(checkout_clear)))

int clone_init(struct error *err)
{
    if (git_libgit2_init() < 0)
        return git_fail(err, "start libgit2");
    /* Ignore the user's and the system's git configuration. Objects are hashed when fetched, so
     * skip verifying them on every read. */
    for (int level = GIT_CONFIG_LEVEL_PROGRAMDATA; level <= GIT_CONFIG_LEVEL_GLOBAL; level++)
        git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, level, "");
    git_libgit2_opts(GIT_OPT_SET_OWNER_VALIDATION, 0);
    git_libgit2_opts(GIT_OPT_ENABLE_STRICT_HASH_VERIFICATION, 0);
    return network_init(err);
}

static int start_checkout(struct checkout *checkout, const struct git_source *source,
                          const char *ref, struct error *err)
{
    struct clone *clone = checkout->clone;
    checkout->repo =
        (struct scratch_repo){ .source = source,
                               .ref = ref,
                               .directory = xasprintf("%s/%u", clone->scratch, clone->count++),
                               .room = clone->packer->room,
                               .limit = clone->packer->limit };
    return scratch_repo_create(&checkout->repo, err);
}

/* Submodules */

struct submodule_search {
    const char *path;
    char *url_key;
};

static int match_submodule(const git_config_entry *entry, void *payload)
{
    struct submodule_search *search = payload;
    if (!entry->value || !streq(entry->value, search->path))
        return 0;
    search->url_key =
        xasprintf("%.*surl", (int)(strlen(entry->name) - strlen("path")), entry->name);
    return 1;
}

static int check_in_shares(const struct clone *clone, struct git_source *source, struct error *err)
{
    auto_free char *given = source->url;
    source->url = path_resolve(given);
    for (size_t i = 0; i < json_array_size(clone->shares); i++)
        if (given[0] == '/' &&
            path_is_within(source->url, json_string_value(json_array_get(clone->shares, i))))
            return 0;
    return fail(err, ERR_DENIED, "%.200s is not in a shared folder.", given);
}

/* The submodule's .git goes in its own working tree instead of .git/modules/NAME, so its untrusted
 * name is never used as a path. */
static int fetch_submodule(struct checkout *parent, const git_oid *commit,
                           struct git_source *source, struct checkout *checkout, struct error *err)
{
    struct submodule_search search = { .path = parent->path.data + 1 };
    if (parent->submodules)
        git_config_foreach_match(parent->submodules, "^submodule\\..*\\.path$", match_submodule,
                                 &search);
    auto_free char *key = search.url_key;
    auto_git_buf url = { 0 };
    if (!key || git_config_get_string_buf(&url, parent->submodules, key) < 0)
        return fail(err, ERR_NOT_FOUND, "It has no URL in .gitmodules.");
    if (parent->clone->count >= MAX_REPOSITORIES || parent->clone->depth >= MAX_SUBMODULE_DEPTH)
        return fail(err, ERR_DENIED, "There are too many submodules, or they nest too deep.");

    auto_free char *ref = xstrdup(git_oid_tostr_s(commit));
    if (git_source_parse_within(parent->repo.source, url.ptr, source, err) < 0 ||
        (source->local && check_in_shares(parent->clone, source, err) < 0) ||
        start_checkout(checkout, source, ref, err) < 0)
        return -1;

    auto_git(config) *config = NULL;
    if (git_repository_config(&config, parent->repo.repository) < 0 ||
        git_config_set_string(config, key, source->url) < 0)
        return git_fail(err, "register it");
    return 0;
}

/* A submodule that cannot be fetched is reported and left as an empty directory, as git does. */
static int send_submodule(struct checkout *parent, const git_tree_entry *entry)
{
    struct clone *clone = parent->clone;
    auto_source struct git_source source = { 0 };
    auto_checkout struct checkout checkout = { .clone = clone, .parent = parent };
    struct error err;
    if (fetch_submodule(parent, git_tree_entry_id(entry), &source, &checkout, &err) == 0) {
        json_set_count(clone->report, "submodules",
                       json_get_count(clone->report, "submodules", 0) + 1);
        clone->depth++;
        int result = send_repository(&checkout, git_tree_entry_name(entry));
        clone->depth--;
        return result;
    }
    if (err.code == ERR_LIMIT)
        return fail(&clone->packer->err, err.code, "%s", err.message);

    json_t *skipped = json_object_get(clone->report, "skipped_submodules");
    if (json_array_size(skipped) < MAX_SKIPS_NAMED)
        json_array_append_new(skipped, json_pack("{s:o, s:o}", "path",
                                                 json_from_bytes(parent->path.data + 1,
                                                                 MIN(parent->path.length - 1, 200)),
                                                 "reason", json_from_text(err.message)));
    pack_directory(clone->packer, git_tree_entry_name(entry), 0755);
    return pack_up(clone->packer);
}

static void load_submodules(struct checkout *checkout, const git_tree *tree)
{
    const git_tree_entry *entry = git_tree_entry_byname(tree, ".gitmodules");
    auto_git(blob) *blob = NULL;
    if (!entry || git_blob_lookup(&blob, checkout->repo.repository, git_tree_entry_id(entry)) < 0)
        return;
    auto_free char *path = xasprintf("%s/submodules", checkout->repo.directory);
    auto_fd int fd = creat(path, 0600);
    if (write_all(fd, git_blob_rawcontent(blob), (size_t)git_blob_rawsize(blob)) == 0)
        git_config_open_ondisk(&checkout->submodules, path);
}

/* Files */

static void append_full_path(struct buffer *into, const struct checkout *checkout)
{
    if (checkout->parent)
        append_full_path(into, checkout->parent);
    buffer_puts(into, buffer_text(&checkout->path));
}

static void note_if_lfs_pointer(const struct checkout *checkout, const char *bytes, size_t length)
{
    if (length >= MAX_LFS_POINTER)
        return;
    auto_free char *text = xstrndup(bytes, length);
    if (!starts_with(text, "version https://git-lfs.github.com/spec/") ||
        !strstr(text, "\noid sha256:"))
        return;
    auto_buffer struct buffer path = { 0 };
    append_full_path(&path, checkout);
    path_list_add(&checkout->clone->lfs_pointers, path.data + 1, NULL);
}

static int send_blob(struct checkout *checkout, const git_tree_entry *entry)
{
    struct packer *packer = checkout->clone->packer;
    const char *name = git_tree_entry_name(entry);
    auto_git(blob) *blob = NULL;
    if (git_blob_lookup(&blob, checkout->repo.repository, git_tree_entry_id(entry)) < 0)
        return git_fail(&packer->err, "read a file");
    const char *bytes = git_blob_rawcontent(blob);
    size_t length = (size_t)git_blob_rawsize(blob);
    if (git_tree_entry_filemode(entry) == GIT_FILEMODE_LINK)
        return pack_link(packer, name, bytes, length);
    note_if_lfs_pointer(checkout, bytes, length);

    /* Apply filters such as eol=crlf. Otherwise git in the sandbox would see the file as
     * modified. */
    auto_git_buf filtered = { 0 };
    git_blob_filter_options options = GIT_BLOB_FILTER_OPTIONS_INIT;
    options.flags = GIT_BLOB_FILTER_NO_SYSTEM_ATTRIBUTES | GIT_BLOB_FILTER_ATTRIBUTES_FROM_HEAD;
    if (checkout->has_attributes &&
        git_blob_filter(&filtered, blob, checkout->path.data + 1, &options) == 0) {
        bytes = filtered.ptr;
        length = filtered.size;
    }
    helper_control_progress("Checking out %.150s", checkout->path.data + 1);
    return pack_bytes(packer, name,
                      git_tree_entry_filemode(entry) == GIT_FILEMODE_BLOB_EXECUTABLE ? 0755 : 0644,
                      bytes, length);
}

static int send_entries(struct checkout *checkout, const git_tree *tree);

static int send_directory(struct checkout *checkout, const git_tree_entry *entry)
{
    struct packer *packer = checkout->clone->packer;
    auto_git(tree) *tree = NULL;
    if (git_tree_lookup(&tree, checkout->repo.repository, git_tree_entry_id(entry)) < 0)
        return git_fail(&packer->err, "read a folder");
    if (pack_directory(packer, git_tree_entry_name(entry), 0755) < 0 ||
        send_entries(checkout, tree) < 0)
        return -1;
    return pack_up(packer);
}

static int send_entry(struct checkout *checkout, const git_tree_entry *entry)
{
    switch (git_tree_entry_type(entry)) {
    case GIT_OBJECT_TREE:
        return send_directory(checkout, entry);
    case GIT_OBJECT_COMMIT:
        return send_submodule(checkout, entry);
    default:
        return send_blob(checkout, entry);
    }
}

static int send_entries(struct checkout *checkout, const git_tree *tree)
{
    size_t path_length = checkout->path.length;
    bool had_attributes = checkout->has_attributes;
    checkout->has_attributes |= git_tree_entry_byname(tree, ".gitattributes") != NULL;

    for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
        const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
        buffer_printf(&checkout->path, "/%s", git_tree_entry_name(entry));
        if (send_entry(checkout, entry) < 0)
            return -1;
        buffer_truncate(&checkout->path, path_length);
    }
    checkout->has_attributes = had_attributes;
    return 0;
}

static int send_git_directory(struct checkout *checkout)
{
    struct packer *packer = checkout->clone->packer;
    const char *borrowed_objects = checkout->repo.borrowed_objects;
    auto_dir DIR *directory =
        open_listing(AT_FDCWD, git_repository_path(checkout->repo.repository));
    if (!directory)
        return fail(&packer->err, ERR_INTERNAL, "Cannot read the fetched repository: %m.");

    pack_directory(packer, ".git", 0755);
    for (struct dirent *entry; (entry = next_entry(directory));)
        pack_path(packer, dirfd(directory),
                  borrowed_objects && streq(entry->d_name, "objects") ? borrowed_objects
                                                                      : entry->d_name,
                  entry->d_name);
    return pack_up(packer);
}

static int send_repository(struct checkout *checkout, const char *name)
{
    struct packer *packer = checkout->clone->packer;
    auto_git(tree) *tree = NULL;
    auto_git(index) *index = NULL;

    /* Building the index also rejects paths such as ".." and ".git". */
    if (git_commit_tree(&tree, checkout->repo.commit) < 0 ||
        git_repository_index(&index, checkout->repo.repository) < 0 ||
        git_index_read_tree(index, tree) < 0 || git_index_write(index) < 0)
        return git_fail(&packer->err, "check it out");
    load_submodules(checkout, tree);

    /* Send .git last, because sending the entries registers the submodules in its config. */
    if (pack_directory(packer, name, 0755) < 0 || send_entries(checkout, tree) < 0 ||
        send_git_directory(checkout) < 0)
        return -1;
    return pack_up(packer);
}

int clone_run(struct clone *clone, const struct git_source *source, const char *ref)
{
    auto_checkout struct checkout checkout = { .clone = clone };
    if (start_checkout(&checkout, source, ref, &clone->packer->err) < 0)
        return -1;

    const struct scratch_repo *repo = &checkout.repo;
    json_set_string(clone->report, "commit", git_oid_tostr_s(git_commit_id(repo->commit)));
    if (repo->branch)
        json_set_string(clone->report, "branch", repo->branch);
    json_set_count(clone->report, "uncommitted", scratch_repo_count_uncommitted(repo));
    json_object_set_new(clone->report, "skipped_submodules", json_array());
    int result = send_repository(&checkout, "");
    path_list_report(&clone->lfs_pointers, clone->report, "lfs_pointers");
    return result;
}
