common_sources += files(
  'commands.c',
  'findings.c',
  'lexer.c',
  'sensitive_paths.c',
  'shell.c',
)
