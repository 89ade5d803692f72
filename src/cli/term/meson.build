cli_sources += files(
  'output.c',
  'pager.c',
  'printer.c',
  'progress.c',
  'quit_signals.c',
  'raw_mode.c',
)
