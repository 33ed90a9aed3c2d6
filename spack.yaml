# codistill's dependencies as a Spack environment. docs/install.md has the commands.
spack:
  specs:
    - cmake@3.22:
    - ninja
    - pkgconf
    - openmpi schedulers=slurm
    - hdf5@1.10.7: +mpi
    - kokkos@4.6: +openmp cxxstd=20
    - onednn
    - cli11
    - tomlplusplus
    - fmt@9:
    - nlohmann-json
    - xxhash@0.8:
    - random123
    - zlib-api
    - libdeflate
    - googletest +gmock
  packages:
    mpi:
      require: openmpi
  concretizer:
    unify: true
  view: true
