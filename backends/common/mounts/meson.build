server_sources += files(
  'git_config.c',
  'git_paths.c',
  'placeholders.c',
  'protection.c',
  'scan.c',
)
