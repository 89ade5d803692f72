server_sources += files(
  'chromium.c',
  'host_probe.c',
  'interpreters.c',
  'nix.c',
  'program_search.c',
  'shims.c',
  'toolchain_mounts.c',
  'toolchains.c',
  'version_file.c',
)
