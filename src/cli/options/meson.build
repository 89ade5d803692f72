cli_sources += files(
  'config_file.c',
  'conflicts.c',
  'flags.c',
  'http_flags.c',
  'settings.c',
  'values.c',
)
