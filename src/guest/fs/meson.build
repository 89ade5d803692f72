guest_sources += files(
  'append.c',
  'copy.c',
  'copy_history.c',
  'download.c',
  'edit.c',
  'files.c',
  'project.c',
  'read.c',
  'recent_files.c',
  'write.c',
)
