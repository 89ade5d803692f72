common_sources += files(
  'digest.c',
  'disk.c',
  'image_policy.c',
  'image_store.c',
  'import.c',
  'reference.c',
  'rootfs_prepare.c',
)
