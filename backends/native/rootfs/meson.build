server_sources += files(
  'bind_mounts.c',
  'guards.c',
  'idmap.c',
  'image_rootfs.c',
  'mkdirs.c',
  'mount_plan.c',
  'overlay.c',
  'resources.c',
  'rootfs.c',
)
