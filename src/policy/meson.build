common_sources += files(
  'apt.c',
  'host_tool.c',
  'policy.c',
  'prices.c',
  'projects.c',
  'registries.c',
  'registry_paths.c',
  'registry_url.c',
  'secrets.c',
  'shares.c',
)
