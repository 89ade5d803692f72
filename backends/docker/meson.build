server_sources += files(
  'api.c',
  'attach.c',
  'binds.c',
  'create_spec.c',
  'docker.c',
  'image.c',
  'registry_auth.c',
)
