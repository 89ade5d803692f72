server_files += files(
  'build.md',
  'host.md',
  'instructions.md',
  'plan.md',
  'test.md',
  'workflow.md',
)
