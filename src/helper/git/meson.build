helper_sources += files(
  'clone.c',
  'config_paths.c',
  'git_dir.c',
  'history.c',
  'host_repo.c',
  'network.c',
  'packfile.c',
  'scratch_repo.c',
)
