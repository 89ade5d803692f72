cli_sources += files(
  'output.c',
  'printer.c',
  'progress.c',
  'quit_signals.c',
)
