guest_sources += files(
  'ansi_filter.c',
  'cell_extras.c',
  'output.c',
  'output_pipes.c',
  'progress.c',
  'stdin_pipe.c',
)
