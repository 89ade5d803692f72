#include "guest/snapshot/compare.h"

#include "base/text.h"
#include "guest/tree/scan.h"

bool compare_bytes(struct node *current, struct node *wanted)
{
    if (current == wanted)
        return true;
    if ((current->mode & S_IFMT) != (wanted->mode & S_IFMT) || current->size != wanted->size)
        return false;
    if (S_ISLNK(current->mode))
        return streq(current->target, wanted->target);
    if (!S_ISREG(current->mode) || current->size == 0)
        return true;
    return scan_chunks(current) == 0 && scan_chunks(wanted) == 0 &&
           current->count == wanted->count &&
           memcmp(current->chunks, wanted->chunks, current->count * sizeof(struct file_chunk)) == 0;
}

bool compare_content(struct node *current, struct node *wanted)
{
    if (wanted->same_file)
        return wanted->same_file->inode == current->inode;
    return current->link_group == wanted->link_group && compare_bytes(current, wanted);
}

bool compare_access(const struct node *current, const struct node *wanted)
{
    return current->mode == wanted->mode && current->uid == wanted->uid &&
           current->gid == wanted->gid;
}

static bool is_transparent(const struct node *node)
{
    return !node || (S_ISDIR(node->mode) && !node->is_opaque);
}

bool compare_trees(struct node *current, struct node *wanted, bool are_layers)
{
    current = current && !S_ISSOCK(current->mode) ? current : NULL;
    wanted = wanted && !S_ISSOCK(wanted->mode) ? wanted : NULL;
    if (current == wanted)
        return true;
    if (!(are_layers && is_transparent(current) && is_transparent(wanted))) {
        if (!current || !wanted || !compare_access(current, wanted) ||
            current->is_opaque != wanted->is_opaque)
            return false;
        if (!S_ISDIR(current->mode))
            return compare_content(current, wanted);
    }
    struct node_pairs pairs = { .directories = { current, wanted } };
    for (struct node *ours, *theirs; node_next_pair(&pairs, &ours, &theirs);)
        if (!compare_trees(ours, theirs, are_layers))
            return false;
    return true;
}
