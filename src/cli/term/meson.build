cli_sources += files(
  'output.c',
  'printer.c',
  'progress.c',
)
