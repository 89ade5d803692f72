helper_sources += files(
  'clone.c',
  'config_paths.c',
  'network.c',
  'scratch_repo.c',
)
