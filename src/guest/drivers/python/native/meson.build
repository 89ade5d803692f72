# Loaded into whatever Python a sandbox has. So it names no libc and no symbol version, and is not
# instrumented, since that Python has no sanitizer's or profiler's runtime.
plain = cc.get_supported_arguments('-fno-sanitize=all', '-fno-profile-instr-generate')

python_standby = shared_module(
  'standby',
  'cpu.c',
  'descriptors.c',
  'standby.c',
  'system.c',
  'threads.c',
  name_prefix: '',
  include_directories: includes,
  gnu_symbol_visibility: 'hidden',
  c_args: plain + ['-U_FORTIFY_SOURCE', '-fno-stack-protector'] + cc.get_supported_arguments(
    '-fno-coverage-mapping',
    '-mno-outline-atomics',
  ),
  link_args: plain + ['-nostdlib', '-s'],
  override_options: ['b_sanitize=none', 'b_coverage=false'],
)
