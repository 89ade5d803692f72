common_sources += files(
  'checksum.c',
  'git_layout.c',
  'merge.c',
  'pack.c',
  'path_list.c',
  'reader.c',
  'remove.c',
  'system_layers.c',
  'unpack.c',
)
