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
# Stack buffers are filled up to a length that gcc cannot prove positive.
c_args += cc.get_supported_arguments('-Wno-maybe-uninitialized', '-Wno-stringop-overflow')

if get_option('clones')
  # Before gcc 12 and clang 18 a clone can name only one feature, so that the AVX2 one lacks FMA.
  foreach set : [
    ['"default","arch=x86-64-v3","arch=x86-64-v4"', 'avx512vl', 'AVX2'],
    ['"default","avx2","avx512f"', 'avx512f', 'AVX2 without FMA'],
  ]
    if cc.links('''
        __attribute__((target_clones(@0@))) static int f(int x) { return x + 1; }
        int main(void) { return f(-1); }'''.format(set[0]),
        args: cc.get_supported_arguments('-Werror'), name: 'clones for ' + set[2])
      c_args += [
        '-DCLONES=' + set[0],
        '-DCLONED_AVX512="@0@"'.format(set[1]),
        '-DCLONED_AVX2="@0@"'.format(set[2]),
      ]
      break
    endif
  endforeach
  # Vector popcount is outside x86-64-v4, so it needs a dispatch of its own.
  if cc.links('''
      __attribute__((target("avx512f,avx512vpopcntdq"))) int f(int x) { return x + 1; }
      int main(void) { return __builtin_cpu_supports("avx512vpopcntdq") ? f(-1) : 0; }''',
      name: 'vector popcount')
    c_args += '-DUSE_VECTOR_POPCOUNT'
  endif
endif

# The fork cure is known to work on libgomp only.
if openmp.found() and cc.get_id() == 'gcc' and cc.has_function('omp_pause_resource_all', dependencies: openmp)
  c_args += '-DUSE_OMP_PAUSE'
endif

checked = get_option('boundscheck') ? 'True' : 'False'
foreach name : ['_kernels', '_learners']
  py.extension_module(
    name,
    'src' / name + '.pyx',
    cython_args: [
      '--module-name', 'vineshift.' + name,
      '-I', meson.current_source_dir() / 'src',
      '-X', 'boundscheck=@0@,show_performance_hints=False'.format(checked),
    ],
    c_args: c_args,
    dependencies: [openmp, cc.find_library('m', required: false)],
    subdir: 'vineshift',
    install: true,
  )
endforeach

install_subdir(
  'src/vineshift',
  install_dir: py.get_install_dir(),
  exclude_directories: ['__pycache__'],
)
