guest_sources += files(
  'index.c',
  'listing.c',
  'node.c',
  'objects.c',
  'scan.c',
  'write.c',
)
