#include "helper/project/warnings.h"

#include "archive/git_layout.h"
#include "base/text.h"

#define MAX_IGNORE_FILE (32 * KIB) /* a larger one gets the warning unread */

/* A pattern for a directory covers all that is in it. */
static struct kind {
    const char *warning, *names;
    struct patterns patterns;
} kinds[] = {
    { "CI runs it",
      "**/.github/workflows/\n**/.github/actions/\naction.yml\naction.yaml\n.gitlab-ci.yml\n"
      ".circleci/\n.buildkite/\n.woodpecker/\n.woodpecker.yml\n.forgejo/\n.gitea/\n.ci/\n"
      "Jenkinsfile\n.travis.yml\n.drone.yml\nazure-pipelines.yml\nbitbucket-pipelines.yml\n"
      "cloudbuild.yaml\nappveyor.yml\n" },
    { "a shell runs it on entering the directory",
      ".envrc\nmise.toml\n.mise.toml\nflake.nix\nshell.nix\ndevbox.json\n.bashrc\n.bash_profile\n"
      ".profile\n.zshrc\n.zshenv\n.autoenv\n" },
    { "an editor runs commands from it",
      ".vscode/\n.idea/\n.zed/\n.devcontainer/\n.devcontainer.json\n*.code-workspace\n"
      ".dir-locals.el\n.exrc\n.vimrc\n.nvim.lua\n.gitpod.yml\n.gdbinit\n" },
    { "an agent or its MCP client obeys it",
      ".mcp.json\nmcp.json\n.claude/\n.cursor/\n.codex/\n.gemini/\n.windsurf/\n.continue/\n.roo/\n"
      ".cursorrules\n.windsurfrules\n.clinerules\n.aider.conf.yml\nopencode.json\nCLAUDE.md\n"
      "CLAUDE.local.md\nAGENTS.md\nGEMINI.md\ncopilot-instructions.md\n" },
    { "a package manager runs code from it",
      "package.json\n.npmrc\n.yarnrc\n.yarnrc.yml\n.yarn/"
      "\n.pnpmfile.cjs\nbinding.gyp\nCargo.toml\nsetup.py\n"
      "setup.cfg\npyproject.toml\nbuild.rs\n.cargo/\nGemfile\n*.gemspec\ncomposer.json\n"
      "Brewfile\nPKGBUILD\n" },
    { "Python loads it by itself", "conftest.py\nsitecustomize.py\nusercustomize.py\n" },
    { "a build tool runs it",
      "Makefile\nGNUmakefile\nMakefile.am\nMakefile.in\n*.mk\njustfile\n.justfile\nTaskfile.yml\n"
      "Taskfile.yaml\nRakefile\nCMakeLists.txt\nmeson.build\nconfigure\nconfigure.ac\n*.gradle\n"
      "*.gradle.kts\ngradlew\nmvnw\n.mvn/\npom.xml\ntox.ini\nnoxfile.py\nDockerfile\n"
      "compose.y*ml\ndocker-compose*.y*ml\nVagrantfile\n" },
    { "git or its hooks act on it",
      ".husky/\n.githooks/\n.pre-commit-config.yaml\nlefthook.yml\n.lefthook.yml\n.gitmodules\n"
      ".gitattributes\n.lintstagedrc*\nlint-staged.config.*\n" },
};

static const char *warning_for_name(const char *path, bool is_directory)
{
    for (struct kind *kind = kinds; kind < kinds + ARRAY_LEN(kinds); kind++) {
        if (kind->patterns.list.length == 0) {
            kind->patterns.ignores_case = true;
            patterns_add(&kind->patterns, kind->names);
        }
        if (patterns_match(&kind->patterns, path, is_directory) == MATCH_POSITIVE)
            return kind->warning;
    }
    return NULL;
}

/* A symlink can stand in for a directory. */
static const char *warning_for_file(const struct file *file)
{
    auto_free char *path = xstrdup(file->path);
    const char *warning = warning_for_name(path, file->mode == MODE_LINK);
    for (char *slash; !warning && (slash = strrchr(path, '/'));) {
        *slash = '\0';
        warning = warning_for_name(path, true);
    }
    return warning;
}

static bool has_line(const char *text, const char *line, size_t length)
{
    for (const char *at = text; *at; at += strcspn(at, "\n"), at += *at == '\n')
        if (strcspn(at, "\n") == length && memcmp(at, line, length) == 0)
            return true;
    return false;
}

/* Whether `text` has a line that starts with `prefix`, and that `other` lacks. */
static bool has_own_line(const char *text, const char *prefix, const char *other)
{
    for (const char *at = text; *at; at += strcspn(at, "\n"), at += *at == '\n')
        if (starts_with(at, prefix) && !strchr("#\n", *at) &&
            !has_line(other, at, strcspn(at, "\n")))
            return true;
    return false;
}

static bool is_ignore_file(const struct file *file)
{
    return mode_is_regular(file->mode) && strcasecmp(basename(file->path), ".gitignore") == 0;
}

static bool drops_ignore_rules(struct log *log, const struct change *change)
{
    auto_buffer struct buffer old = { 0 }, new = { 0 };
    if (!is_ignore_file(&change->old) && !is_ignore_file(&change->new))
        return false;
    if (change_is_rename(change) || MAX(change->old.size, change->new.size) > MAX_IGNORE_FILE ||
        (is_ignore_file(&change->old) && log_load(log, &change->old, &old) < 0) ||
        (is_ignore_file(&change->new) && log_load(log, &change->new, &new) < 0))
        return true;
    return has_own_line(buffer_text(&old), "", buffer_text(&new)) ||
           has_own_line(buffer_text(&new), "!", buffer_text(&old));
}

const char *warning_for(struct log *log, const struct change *change)
{
    const struct file *file = &change->new;
    if (drops_ignore_rules(log, change))
        return "the host may stop ignoring files, which a sandbox could then read";
    if (!file_exists(file))
        return NULL;
    const char *warning = warning_for_file(file);
    if (warning)
        return warning;
    if (file->mode == MODE_EXECUTABLE && change->old.mode != MODE_EXECUTABLE)
        return "it is a new executable";

    auto_buffer struct buffer target = { 0 };
    unsigned depth = 1;
    for (const char *at = file->path; (at = strchr(at, '/')); at++)
        depth++;
    if (file->mode == MODE_LINK && log_load(log, file, &target) == 0 &&
        !git_link_stays_inside(target.data, depth))
        return "it is a symlink that leads out of the project, or into .git";
    return NULL;
}
