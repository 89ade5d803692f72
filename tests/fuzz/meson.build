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
  'gate': [],
  'hosts': [],
  'link': [],
  'manifest': [],
  'parcel': [],
  'picture': picture_sources,
  'pieces': [],
  'rpc': [],
  'scan': [],
  'schema': [],
  'screen': files('../../src/guest/screen.c'),
  'source': [],
  'stdio': [],
  'tree': [],
}

fuzz_dependencies = [jansson, libuv, dependency('libjpeg'), dependency('libpng'), dependency('zlib')]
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
