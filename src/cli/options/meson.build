cli_sources += files(
  'checks.c',
  'config_file.c',
  'flags.c',
  'parse.c',
  'values.c',
)
