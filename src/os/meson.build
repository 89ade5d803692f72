common_sources += files(
  'confine.c',
  'embedded.c',
  'fd.c',
  'fd_reader.c',
  'subids.c',
  'subprocess.c',
)
