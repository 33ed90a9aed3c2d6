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
    # All but the oldest version are preferences, so that a site's own Open MPI is accepted as it was built.
    openmpi:
      require: ["@4.1:"]
      prefer: ["@5:", "schedulers=slurm", "fabrics=ucx,cma"]
    # By default, UCX is built without InfiniBand and RoCE.
    ucx:
      prefer: ["+verbs +rdmacm +rc +ud +dc +mlx5_dv +cma"]
    kokkos:
      prefer: ["@4"]
  concretizer:
    unify: true
  view: true
