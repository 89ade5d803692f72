server_sources += files(
  'chromium.c',
  'host_probe.c',
  'interpreters.c',
  'layouts.c',
  'nix.c',
  'search.c',
  'shims.c',
  'toolchains.c',
  'version_file.c',
)
