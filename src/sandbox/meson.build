server_sources += files(
  'backend_select.c',
  'client.c',
  'daemons.c',
  'guest_env.c',
  'hosts.c',
  'image_select.c',
  'launch.c',
  'manager.c',
  'pool.c',
  'project.c',
  'project_expiry.c',
  'shared_parts.c',
  'snapshot_fill.c',
  'start.c',
  'start_image_maker.c',
  'start_images.c',
)

subdir('core')
subdir('files')
subdir('ports')
subdir('usage')
