common_sources += files(
  'encoding.c',
  'look_alike.c',
  'replace.c',
)
