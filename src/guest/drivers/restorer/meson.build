# Static, with no libc, and linked below RESTORER_CODE_END.
restorer = executable(
  'restorer',
  'restorer.c',
  'string.c',
  '../python/native/cpu.c',
  '../python/native/image_format.c',
  '../python/native/system.c',
  include_directories: includes,
  pie: false,
  c_args: uninstrumented + no_runtime + ['-ffreestanding', '-ffunction-sections'],
  link_args: uninstrumented + no_libraries + ['-static', '-Wl,-Ttext-segment=0x100000,--gc-sections', '-s'],
  override_options: ['b_sanitize=none', 'b_coverage=false', 'b_lto=false', 'b_pie=false', 'optimization=2'],
)
