helper_sources += files(
  'codec.c',
  'job.c',
  'notebook.c',
  'page.c',
)
