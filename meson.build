project('vineshift', 'c', 'cython', meson_version: '>=1.3', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
openmp = dependency('openmp', language: 'c', required: get_option('openmp'))

# Without the two -fno- flags gcc will not vectorise square roots or selects. Neither changes a
# result, unlike -ffast-math, which would also flush subnormals in the host program.
c_args = cc.get_supported_arguments('-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast')
# Scratch memory is read as more than one type.
c_args += cc.get_supported_arguments('-fno-strict-aliasing')
# gcc before 12.4 can take a vectorised store for one to a null pointer, and drop the whole call.
c_args += cc.get_supported_arguments('-fno-delete-null-pointer-checks')
# gcc otherwise unrolls loops over 16 lanes, or jams two rows into one pass, and then cannot
# vectorise them.
c_args += cc.get_supported_arguments('-fno-loop-unroll-and-jam', '--param=max-completely-peel-times=15')
# clang's `flatten` inlines one level only, which leaves loops with branches on constant arguments.
if cc.get_id() == 'clang'
  c_args += '-DCYTHON_INLINE=inline __attribute__((always_inline, unused))'
endif
# Stack buffers are filled up to a length that gcc cannot prove positive.
c_args += cc.get_supported_arguments('-Wno-maybe-uninitialized', '-Wno-stringop-overflow')

# Each extension is compiled whole for each of these, and src/dispatch.c chooses when it loads.
# Clones of single functions would need gcc 12, and an ELF loader.
avx2 = ['-mavx2', '-mfma', '-mbmi', '-mbmi2']
levels = {
  'baseline': [],
  'avx2': avx2,
  # Vector popcount is not part of every AVX-512, so its one kernel checks for itself.
  'avx512': avx2 + ['-mavx512f', '-mavx512vl', '-mavx512bw', '-mavx512dq', '-DUSE_VECTOR_POPCOUNT'],
}
dispatched = get_option('clones') and host_machine.cpu_family() == 'x86_64' and cc.links(
  'int main(void) { return __builtin_cpu_supports("avx512vpopcntdq"); }',
  args: levels['avx512'], name: 'AVX2 and AVX-512',
)

# The fork cure is known to work on libgomp only.
if openmp.found() and cc.get_id() == 'gcc' and cc.has_function('omp_pause_resource_all', dependencies: openmp)
  c_args += '-DUSE_OMP_PAUSE'
endif

checked = get_option('boundscheck') ? 'True' : 'False'
libraries = [openmp, cc.find_library('m', required: false)]
foreach name : ['_kernels', '_learners']
  source = custom_target(
    input: 'src' / name + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    command: [
      meson.get_compiler('cython').cmd_array(), '@INPUT@', '-o', '@OUTPUT@', '--depfile',
      '--module-name', 'vineshift.' + name,
      '-I', meson.current_source_dir() / 'src',
      '-X', 'boundscheck=@0@,show_performance_hints=False'.format(checked),
    ],
  )
  copies = []
  foreach level, flags : dispatched ? levels : {}
    # The module's two global names must differ between its copies, and from the other module's.
    renamed = [
      '-DPyInit_@0@=init@0@_@1@'.format(name, level),
      '-D__pyx_module_is_main_vineshift__@0@=is_main@0@_@1@'.format(name, level),
    ]
    copies += static_library(
      name + '_' + level, source, c_args: c_args + flags + renamed, pic: true,
      dependencies: [py.dependency(), libraries],
    )
  endforeach
  py.extension_module(
    name,
    dispatched ? 'src/dispatch.c' : source,
    c_args: c_args + ['-DMODULE=' + name],
    link_with: copies,
    dependencies: libraries,
    subdir: 'vineshift',
    install: true,
  )
endforeach

install_subdir(
  'src/vineshift',
  install_dir: py.get_install_dir(),
  exclude_directories: ['__pycache__'],
)
