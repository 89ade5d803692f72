common_sources += files(
  'confine.c',
  'du.c',
  'embedded.c',
  'fd.c',
  'fd_reader.c',
  'file_copy.c',
  'subids.c',
  'subprocess.c',
  'user_namespace.c',
)
