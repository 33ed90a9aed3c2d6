# A Spack environment that builds and installs this checkout. docs/install.md has the commands and the variants.
spack:
  specs:
    - codistill
  repos:
    codistill: $env/jobs/spack_repo/codistill
  develop:
    codistill:
      spec: codistill@=main
      path: .
  packages:
    mpi:
      require: [openmpi]
    openmpi:
      require: ["@5:"]
      prefer: [schedulers=slurm]
    kokkos:
      prefer: ["@4"]
  concretizer:
    unify: true
  view: true
