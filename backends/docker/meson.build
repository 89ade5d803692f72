server_sources += files(
  'api.c',
  'attach.c',
  'binds.c',
  'container.c',
  'create_spec.c',
  'docker.c',
  'gc.c',
  'image.c',
  'registry_auth.c',
)
