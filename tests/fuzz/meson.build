picture_sources = files(
  '../../src/helper/imaging/fit.c',
  '../../src/helper/imaging/gif_webp.c',
  '../../src/helper/imaging/jpeg.c',
  '../../src/helper/imaging/png.c',
  '../../src/helper/imaging/raster.c',
)

# The files that the tools expect to be embedded. The helpers are empty files, so every transfer fails.
no_helper = custom_target('no_helper', output: ['sandpit-helper', 'sandpit-light-helper'], command: ['touch', '@OUTPUT@'])
tool_files = custom_target(
  'tool_files.c',
  input: [schemas, no_helper, browser_files],
  output: 'tool_files.c',
  command: embed,
)

# Each target, and the sources that it needs besides the libraries.
fuzz_targets = {
  'ancillary': files('../../src/guest/net/ancillary.c'),
  'ansi_filter': files('../../src/guest/exec/output/progress.c', '../../src/guest/exec/output/ansi_filter.c'),
  'archive': [],
  'baseline_log': files('../../src/helper/project/baseline_log.c'),
  'calls': tool_files,
  'chunks': [],
  'conffiles': [],
  'devtools': tool_files,
  'dns': files('../../src/guest/net/egress/dns.c'),
  'download_link': [],
  'e2b': [],
  'git_config': [],
  'git_objects': files('../../src/helper/git/history.c', '../../src/helper/git/packfile.c'),
  'git_url': [],
  'guest_events': [],
  'hosts': [],
  'hosts_file': files('../../src/guest/net/egress/hosts_file.c'),
  'ignore_patterns': files('../../src/helper/project/patterns.c'),
  'json_prescan': [],
  'manifest': [],
  'maps': files('../../src/guest/proc/maps.c'),
  'maven_settings': [],
  'metadata': [],
  'mux': [],
  'picture': picture_sources,
  'port_auth': [],
  'proc_text': files('../../src/guest/drivers/python/native/cpu.c', '../../src/guest/drivers/python/native/system.c'),
  'project_messages': files('../../src/helper/project/baseline_log.c', '../../src/helper/project/host_or_sandbox.c'),
  'proxy': [],
  'redact': [],
  'redirect': [],
  'reliable_text': [],
  'reliable_text_segments': [],
  'restore': [],
  'rpc': [],
  'schema': [],
  'shell': [],
  'shell_changes': files('../../src/guest/exec/shell_changes.c'),
  'snapshot_tree': files(
    '../../src/guest/tree/index.c',
    '../../src/guest/tree/listing.c',
    '../../src/guest/tree/node.c',
    '../../src/guest/tree/objects.c',
  ),
  'sni': [],
  'stdio': [],
  'stream_mask': [],
  'text': files('../../src/helper/text/codec.c', '../../src/helper/text/notebook.c', '../../src/helper/text/page.c'),
  'timeline': [],
  'truststore': files('../../src/guest/net/egress/truststore.c'),
  'version_file': [],
}

fuzz_dependencies = [server_dependencies, dependency('libgit2'), dependency('libjpeg'), dependency('libpng')]
fuzz_support = static_library(
  'fuzz',
  'fuzz.c',
  'server.c',
  include_directories: includes,
  dependencies: fuzz_dependencies,
)

fuzzers = []
foreach name, sources : fuzz_targets
  if get_option('fuzz')
    fuzzers += executable(
      name,
      name + '.c',
      sources,
      include_directories: includes,
      link_with: [fuzz_support, server, common],
      link_args: '-fsanitize=fuzzer',
      dependencies: fuzz_dependencies,
    )
  else # only compiled, which keeps it up to date and gives clang-tidy its flags
    static_library('fuzz_' + name, name + '.c', include_directories: includes, dependencies: fuzz_dependencies)
  endif
endforeach
if get_option('fuzz')
  alias_target('fuzzers', fuzzers)
endif
