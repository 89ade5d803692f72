picture_sources = files(
  '../../src/picture/fit.c',
  '../../src/picture/headers.c',
  '../../src/picture/jpeg.c',
  '../../src/picture/png.c',
  '../../src/picture/raster.c',
)

# Each target, and what it needs that the libraries do not have.
fuzz_targets = {
  'courier': [],
  'devtools': [],
  'dns': files('../../src/guest/dns.c'),
  'gate': [],
  'hello': [],
  'hosts': [],
  'link': [],
  'manifest': [],
  'mask': [],
  'parcel': [],
  'picture': picture_sources,
  'pieces': [],
  'proc_text': files('../../src/guest/drivers/python/native/cpu.c', '../../src/guest/drivers/python/native/system.c'),
  'proxy': [],
  'redact': [],
  'rpc': [],
  'scan': [],
  'schema': [],
  'screen': files('../../src/guest/screen.c'),
  'shell': [],
  'source': [],
  'stdio': [],
  'tree': [],
}

fuzz_dependencies = [server_dependencies, dependency('libjpeg'), dependency('libpng')]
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
