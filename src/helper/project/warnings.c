#include "helper/project/warnings.h"

#include "archive/git_layout.h"
#include "base/text.h"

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
      "package.json\n.npmrc\n.yarnrc\n.yarnrc.yml\n.yarn/\n.pnpmfile.cjs\nbinding.gyp\nsetup.py\n"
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
      ".gitattributes\n" },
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

const char *warning_for(struct log *log, const struct change *change)
{
    const struct file *file = &change->new;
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
