guest_sources += files(
  'child.c',
  'file_trace.c',
  'freezer.c',
  'maps.c',
  'open_files.c',
  'procfs.c',
  'standby.c',
  'tag.c',
  'unlinked_files.c',
)
