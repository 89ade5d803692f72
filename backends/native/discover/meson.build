server_sources += files(
  'chromium.c',
  'host_probe.c',
  'interpreters.c',
  'pyenv.c',
)
